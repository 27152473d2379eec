#ifndef WATCHDOG_AGENT_COMMAND_H_
#define WATCHDOG_AGENT_COMMAND_H_

#include <sys/types.h>
#include <termios.h>

#include <csignal>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "watchdog/agent/descriptor.h"
#include "watchdog/agent/process_table.h"

namespace rankwatch {

// The user's command and every process that comes of it. The command shares this process's group,
// terminal and descriptors, so it behaves as it would if started directly.
class Command {
 public:
  // Takes over this process's signals, so it must be made before any thread is.
  Command();

  // Returns an error that names the cause if `program` cannot be run.
  static absl::Status CheckRunnable(const std::string& program);

  // `environment` is added to this process's.
  absl::Status Start(const std::vector<std::string>& arguments,
                     const std::map<std::string, std::string>& environment);

  // In place of Start: the command is a process that runs already. It is passed no signals, and
  // its status is zero.
  void Adopt(const ProcessId& process) { adopted_ = process; }

  // Readable when HandleSignals has work.
  int signal_fd() const { return signals_.get(); }

  // Passes signals on to the command, and reaps children.
  void HandleSignals();

  // As a shell gives it, once the command has ended.
  std::optional<int> status() const { return status_; }

  // The signals that have come since the last call, but for those that the command ignores.
  std::vector<int> TakeSignals() { return std::exchange(received_, {}); }

  // Ends every process that is left, and restores the terminal. Returns those that would not die.
  std::vector<ProcessId> EndAll();

 private:
  // Sends `signal` to each descendant once, until none is left or the time is up.
  std::vector<ProcessId> EndDescendants(int signal, absl::Duration time);

  sigset_t original_mask_;
  Descriptor signals_;
  std::optional<termios> terminal_;
  pid_t pid_ = 0;
  std::optional<ProcessId> adopted_;
  std::optional<int> status_;
  std::vector<int> received_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_COMMAND_H_
