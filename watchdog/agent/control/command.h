#ifndef WATCHDOG_AGENT_CONTROL_COMMAND_H_
#define WATCHDOG_AGENT_CONTROL_COMMAND_H_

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
#include "watchdog/agent/control/group_witness.h"
#include "watchdog/agent/control/process_table.h"
#include "watchdog/base/descriptor.h"

namespace rankwatch {

inline bool TellsToEnd(int signal) {
  return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM;
}

// The user's command. It shares this process's group, terminal and descriptors, so it behaves as it
// would if started directly.
class Command {
 public:
  // Takes over this process's signals, so it must be made before any thread is.
  Command();

  // Returns an error that names the cause if `program` cannot be run.
  static absl::Status CheckRunnable(const std::string& program);

  // `environment` is added to this process's.
  absl::Status Start(const std::vector<std::string>& arguments,
                     const std::map<std::string, std::string>& environment);

  // In place of Start: this process becomes the command. Returns only if that fails.
  absl::Status Become(std::vector<std::string> arguments);

  // In place of Start: the command is a process that runs already. It is passed no signals, and
  // its status is zero.
  void Adopt(const ProcessId& process) { adopted_ = process; }

  // Readable when HandleSignals has work.
  int signal_fd() const { return signals_.get(); }

  // Passes on the signals that the command has not had by itself, and reaps children.
  void HandleSignals();

  // As a shell gives it, once the command has ended.
  std::optional<int> status() const { return status_; }

  // The signals that have come since the last call, but for those that the command ignores.
  std::vector<int> TakeSignals() { return std::exchange(received_, {}); }

  // If the command died of a signal, so does this process. A shell's loop ends only then.
  void EndAlike();

  std::optional<ProcessId> process() const { return status_ ? std::nullopt : ProcessId::Of(pid_); }

  // Undoes the terminal settings that killed ranks have left behind.
  void RestoreTerminal() const;

 private:
  void RestoreSignals() const;
  void Reap();

  sigset_t original_mask_;
  sighandler_t original_on_child_;
  Descriptor signals_;
  GroupWitness witness_;
  std::optional<termios> terminal_;
  pid_t pid_ = 0;
  std::optional<ProcessId> adopted_;
  std::optional<int> status_;
  int fatal_signal_ = 0;
  bool suspended_ = false;
  int suspending_signal_ = 0;  // That this process has had, and not yet obeyed.
  std::vector<int> received_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_CONTROL_COMMAND_H_
