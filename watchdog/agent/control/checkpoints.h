#ifndef WATCHDOG_AGENT_CONTROL_CHECKPOINTS_H_
#define WATCHDOG_AGENT_CONTROL_CHECKPOINTS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/agent/control/process_table.h"

namespace rankwatch {

// What a process's journal tells of its saving.
struct Saving {
  absl::Time last = absl::InfinitePast();  // When it last began a file, or stored many bytes.
  std::vector<std::string> files;          // That it has lately begun.
  bool blocked = false;                    // In a call or at a gate.
};

// Tells whether processes are in the middle of a checkpoint. A process is while it has a file other
// than a log open for writing that has lately grown, and for a while after, since it may be
// gathering what goes into the next file.
class Checkpoints {
 public:
  // Nothing if the process is not. Otherwise the files so far, as far as they are known.
  std::optional<std::vector<std::string>> BeingWritten(const ProcessId& process, const Saving& told,
                                                       absl::Time now);

 private:
  struct File {
    uint64_t bytes;
    absl::Time changed;
  };

  bool Growing(const std::string& descriptor, const std::string& path, absl::Time now);

  std::map<std::string, File> files_;
  std::map<pid_t, Saving> seen_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_CONTROL_CHECKPOINTS_H_
