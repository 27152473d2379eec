#ifndef WATCHDOG_AGENT_JOURNALS_EXIT_WATCH_H_
#define WATCHDOG_AGENT_JOURNALS_EXIT_WATCH_H_

#include <sys/types.h>

#include <optional>

#include "proto/events.pb.h"
#include "watchdog/agent/control/process_table.h"
#include "watchdog/base/descriptor.h"

namespace rankwatch {

// Learns when and how a process ends that is not this one's child.
class ExitWatch {
 public:
  // `connection` is a socket that the process made.
  ExitWatch(pid_t pid, const Descriptor& connection);

  // Absent if the process had been collected already.
  const std::optional<ProcessId>& process() const { return process_; }

  // Readable once the process has ended. It is -1 before Linux 5.3.
  int fd() const { return pidfd_.get(); }

  // Returns nothing while the process runs. Before Linux 6.15, how it ended can be read only until
  // its parent collects it.
  std::optional<proto::Exit> Check() const;

 private:
  Descriptor pidfd_;
  std::optional<ProcessId> process_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_JOURNALS_EXIT_WATCH_H_
