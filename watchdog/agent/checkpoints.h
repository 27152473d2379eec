#ifndef WATCHDOG_AGENT_CHECKPOINTS_H_
#define WATCHDOG_AGENT_CHECKPOINTS_H_

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/agent/process_table.h"

namespace rankwatch {

// Tells whether processes are in the middle of writing a checkpoint: a file, other than a log, that
// they hold open for writing and that has lately grown.
class Checkpoints {
 public:
  // Returns the path of one. It goes on doing so for a moment after the last is closed, which
  // leaves time to rename it or to open the next.
  std::optional<std::string> BeingWritten(const std::vector<ProcessId>& processes, absl::Time now);

 private:
  struct File {
    uint64_t bytes;
    absl::Time changed;
  };

  bool Growing(const std::string& descriptor, const std::string& path, absl::Time now);

  std::map<std::string, File> files_;
  std::string last_;
  absl::Time last_seen_ = absl::InfinitePast();
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_CHECKPOINTS_H_
