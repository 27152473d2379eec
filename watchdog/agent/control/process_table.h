#ifndef WATCHDOG_AGENT_CONTROL_PROCESS_TABLE_H_
#define WATCHDOG_AGENT_CONTROL_PROCESS_TABLE_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rankwatch {

// A process, told apart from a later one with the same id by when it started.
struct ProcessId {
  pid_t pid;
  uint64_t start_ticks;

  // Returns nothing if there is no such process, not even one that has ended.
  static std::optional<ProcessId> Of(pid_t pid);

  bool Running() const;
  void Signal(int signal) const;

  // Zero once the process has ended.
  pid_t Parent() const;

  // The words are ended by NUL.
  std::string CommandLine() const;

  // What it has sent to storage so far.
  uint64_t BytesStored() const;

  // What each descriptor is: a path, or a text such as "socket:[123]".
  std::map<int, std::string> OpenFiles() const;

  // As wait(2) gives it, while the process has ended and its parent has not collected it.
  std::optional<int> ZombieStatus() const;

  bool operator==(const ProcessId&) const = default;
};

// Every running process below `root`, parents first, but for `others` and what is below them.
std::vector<ProcessId> Descendants(pid_t root, const std::vector<ProcessId>& others = {});

// The same, without those that were detached so as to outlive `root`: by `nohup`, or into a process
// group of their own.
std::vector<ProcessId> Workers(pid_t root, const std::vector<ProcessId>& others);

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_CONTROL_PROCESS_TABLE_H_
