#include "watchdog/agent/command.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"

namespace rankwatch {
namespace {

// Long enough for a launcher to remove its files and tell its other nodes.
constexpr absl::Duration kLauncherExitTime = absl::Seconds(3);
constexpr absl::Duration kKillTime = absl::Seconds(15);

std::vector<char*> Pointers(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (std::string& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

bool InForeground() { return tcgetpgrp(STDERR_FILENO) == getpgrp(); }

}  // namespace

Command::Command() {
  sigset_t taken;
  sigemptyset(&taken);
  for (const int signal : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM}) {
    sigaddset(&taken, signal);
  }
  signals_ = Descriptor(signalfd(-1, &taken, SFD_NONBLOCK | SFD_CLOEXEC));
  // These would end the agent over its own output.
  sigaddset(&taken, SIGPIPE);
  sigaddset(&taken, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &taken, &original_mask_);
  // While SIGCHLD is ignored, the kernel discards the command's status.
  signal(SIGCHLD, SIG_DFL);
  // Orphans become this process's children, so none escapes Descendants.
  prctl(PR_SET_CHILD_SUBREAPER, 1);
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
      sigprocmask(SIG_SETMASK, &original_mask_, nullptr);
      execvpe(argv[0], argv.data(), envp.data());
      error = errno;
      _exit(write(writing.get(), &error, sizeof error) > 0 ? 127 : 126);
    }
  }
  if (error == 0 && read(reading.get(), &error, sizeof error) <= 0) return absl::OkStatus();
  return absl::ErrnoToStatus(error, "cannot run " + arguments[0]);
}

void Command::HandleSignals() {
  for (signalfd_siginfo info; read(signals_.get(), &info, sizeof info) == sizeof info;) {
    const auto signal = static_cast<int>(info.ssi_signo);
    if (signal == SIGCHLD) {
      int status = 0;
      for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == pid_) status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
      }
      continue;
    }
    // Under nohup, a hangup ends nothing.
    if (struct sigaction action = {};
        sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN) {
      received_.push_back(signal);
    }
    // The terminal sends Ctrl-C and Ctrl-\ to the whole group, so the command has them already.
    const bool typed = info.ssi_code == SI_KERNEL && (signal == SIGINT || signal == SIGQUIT);
    if (!typed && !status_ && pid_ > 0) kill(pid_, signal);
  }
  if (adopted_ && !adopted_->Running()) status_ = 0;
}

std::vector<ProcessId> Command::EndAll() {
  EndDescendants(SIGTERM, kLauncherExitTime);
  std::vector<ProcessId> survivors = EndDescendants(SIGKILL, kKillTime);
  if (terminal_ && InForeground()) tcsetattr(STDERR_FILENO, TCSANOW, &*terminal_);
  return survivors;
}

std::vector<ProcessId> Command::EndDescendants(int signal, absl::Duration time) {
  const absl::Time deadline = absl::Now() + time;
  std::vector<ProcessId> signalled;
  while (true) {
    std::vector<ProcessId> left = Descendants(getpid());
    HandleSignals();
    if (left.empty() || absl::Now() >= deadline) return left;
    for (const ProcessId& process : left) {
      if (absl::c_linear_search(signalled, process)) continue;
      process.Signal(signal);
      signalled.push_back(process);
    }
    // The death of a grandchild sends no signal here.
    pollfd signals = {signals_.get(), POLLIN};
    poll(&signals, 1, 20);
  }
}

}  // namespace rankwatch
