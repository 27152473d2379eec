#include "watchdog/agent/control/command.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace rankwatch {
namespace {

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

bool InForeground() { return tcgetpgrp(STDERR_FILENO) == getpgrp(); }

// Lets a blocked signal have its default effect on this process.
void Suffer(int signal) {
  sigset_t one;
  sigemptyset(&one);
  sigaddset(&one, signal);
  const sighandler_t before = std::signal(signal, SIG_DFL);
  raise(signal);
  pthread_sigmask(SIG_UNBLOCK, &one, nullptr);
  pthread_sigmask(SIG_BLOCK, &one, nullptr);
  std::signal(signal, before);
}

}  // namespace

Command::Command() {
  sigset_t all;
  sigfillset(&all);
  signals_ = Descriptor(signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC));
  pthread_sigmask(SIG_BLOCK, &all, &original_mask_);
  // While SIGCHLD is ignored, the kernel discards the command's status.
  original_on_child_ = signal(SIGCHLD, SIG_DFL);
  if (termios settings; InForeground() && tcgetattr(STDERR_FILENO, &settings) == 0) {
    terminal_ = settings;
  }
}

absl::Status Command::CheckRunnable(const std::string& program) {
  const auto runnable = [](const std::filesystem::path& path) {
    std::error_code error;
    return access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path, error);
  };
  if (program.find('/') != std::string::npos) {
    errno = EISDIR;
    if (runnable(program)) return absl::OkStatus();
    const absl::Status why = absl::ErrnoToStatus(errno, "cannot run " + program);
    return {why.code(),
            absl::StrCat(why.message(),
                         "; give a program's path, or put a script's interpreter first")};
  }
  const char* path = std::getenv("PATH");
  for (const std::string_view folder : absl::StrSplit(path ? path : "/bin:/usr/bin", ':')) {
    if (runnable(std::filesystem::path(folder) / program)) return absl::OkStatus();
  }
  return absl::NotFoundError(
      absl::StrCat("cannot run '", program,
                   "': no such command on PATH; activate its environment, or give its path"));
}

absl::Status Command::Start(const std::vector<std::string>& arguments,
                            const std::map<std::string, std::string>& environment) {
  std::vector<std::string> words = arguments, variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!environment.contains(variable.substr(0, variable.find('='))))
      variables.push_back(variable);
  }
  for (const auto& [name, value] : environment) variables.push_back(absl::StrCat(name, "=", value));
  const std::vector<char*> argv = Pointers(words), envp = Pointers(variables);

  // Orphans become this process's children, so that their stacks and statuses can still be read.
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  // Unlike posix_spawn, execvpe runs a script that has no #! line, as a shell would. The pipe
  // closes when it succeeds, and otherwise carries the reason.
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const Descriptor reading(ends[0]);
  int error = 0;
  {
    const Descriptor writing(ends[1]);
    pid_ = fork();
    error = pid_ < 0 ? errno : 0;
    if (pid_ == 0) {
      RestoreSignals();
      execvpe(argv[0], argv.data(), envp.data());
      error = errno;
      _exit(write(writing.get(), &error, sizeof error) > 0 ? 127 : 126);
    }
  }
  if (error == 0) witness_.Start();
  if (error == 0 && read(reading.get(), &error, sizeof error) <= 0) return absl::OkStatus();
  return absl::ErrnoToStatus(error, "cannot run " + arguments[0]);
}

absl::Status Command::Become(std::vector<std::string> arguments) {
  prctl(PR_SET_CHILD_SUBREAPER, 0);
  RestoreSignals();
  execvp(arguments[0].c_str(), Pointers(arguments).data());
  return absl::ErrnoToStatus(errno, "cannot run " + arguments[0]);
}

void Command::RestoreSignals() const {
  signal(SIGCHLD, original_on_child_);
  sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
}

void Command::Reap() {
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED)) > 0;) {
    if (pid != pid_) continue;
    suspended_ = WIFSTOPPED(status);
    if (WIFEXITED(status)) status_ = WEXITSTATUS(status);
    if (WIFSIGNALED(status)) status_ = 128 + (fatal_signal_ = WTERMSIG(status));
  }
}

void Command::HandleSignals() {
  for (signalfd_siginfo info; read(signals_.get(), &info, sizeof info) == sizeof info;) {
    const auto signal = static_cast<int>(info.ssi_signo);
    const auto sender = static_cast<pid_t>(info.ssi_pid);
    if (signal == SIGCHLD) Reap();
    // The kernel tells this process of its own children, output and use of the CPU.
    if (sender == getpid() || (info.ssi_code > 0 && (signal == SIGCHLD || signal == SIGXCPU))) {
      continue;
    }
    // Under nohup, a hangup ends nothing.
    if (struct sigaction action = {};
        sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) {
      received_.push_back(signal);
    }
    if (signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU) suspending_signal_ = signal;
    if (signal == SIGCONT) suspending_signal_ = 0;
    if (status_ || pid_ <= 0) continue;
    if (!witness_.AlsoGot(signal, sender) || getpgid(pid_) != getpgrp()) kill(pid_, signal);
  }
  // A shell takes its terminal back only when the process that it started has stopped.
  if (suspended_ && suspending_signal_ != 0) Suffer(std::exchange(suspending_signal_, 0));
  if (adopted_ && !adopted_->Running()) status_ = 0;
}

void Command::EndAlike() {
  if (fatal_signal_ == 0) return;
  witness_.End();
  // A core dump of this process could replace the command's.
  prctl(PR_SET_DUMPABLE, 0);
  Suffer(fatal_signal_);
}

void Command::RestoreTerminal() const {
  if (terminal_ && InForeground()) tcsetattr(STDERR_FILENO, TCSANOW, &*terminal_);
}

}  // namespace rankwatch
