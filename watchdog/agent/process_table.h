#ifndef WATCHDOG_AGENT_PROCESS_TABLE_H_
#define WATCHDOG_AGENT_PROCESS_TABLE_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace rankwatch {

// A process, told apart from a later one with the same id by when it started.
struct ProcessId {
  pid_t pid;
  uint64_t start_ticks;

  // Returns nothing if no such process is running.
  static std::optional<ProcessId> Of(pid_t pid);

  bool Running() const;
  void Signal(int signal) const;

  bool operator==(const ProcessId&) const = default;
};

// Every running process below this one.
std::vector<ProcessId> Descendants();

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_PROCESS_TABLE_H_
