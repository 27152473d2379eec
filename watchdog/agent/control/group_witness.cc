#include "watchdog/agent/control/group_witness.h"

#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <utility>
#include "watchdog/base/files.h"

namespace rankwatch {
namespace {

// Slurm and systemd signal a job's processes one by one.
constexpr timespec kSpread = {.tv_nsec = 100'000'000};
constexpr int kAnswerMs = 2000;

struct Question {
  uint32_t number;
  int signal;
  pid_t sender;
  int got;
};

// `pkill rankwatch` is meant for the agent alone, and so must not find this process.
void TakeAnotherName() {
  constexpr char kName[] = "signal-witness";
  prctl(PR_SET_NAME, kName);
  const size_t bytes = ReadFile("/proc/self/cmdline").value_or("").size();
  std::memset(program_invocation_name, 0, bytes);
  if (bytes >= sizeof kName) std::memcpy(program_invocation_name, kName, sizeof kName);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    std::memset(*entry, 0, std::strlen(*entry));
  }
}

[[noreturn]] void Answer(int socket) {
  TakeAnotherName();
  // Whoever reads the job's output would wait for this process to close it.
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fd != socket) close(fd);
  }
  for (Question question; recv(socket, &question, sizeof question, 0) > 0;) {
    sigset_t wanted;
    sigemptyset(&wanted);
    sigaddset(&wanted, question.signal);
    for (siginfo_t info; question.got == 0;) {
      if (sigtimedwait(&wanted, &info, &kSpread) > 0) {
        question.got = static_cast<int>(info.si_pid == question.sender);
      } else if (errno != EINTR) {
        break;
      }
    }
    send(socket, &question, sizeof question, MSG_NOSIGNAL);
  }
  _exit(0);
}

}  // namespace

void GroupWitness::Start() {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return;
  pid_ = fork();
  if (pid_ == 0) {
    close(ends[0]);
    Answer(ends[1]);
  }
  close(ends[1]);
  socket_ = Descriptor(ends[0]);
}

void GroupWitness::End() {
  const pid_t pid = std::exchange(pid_, 0);
  socket_ = Descriptor();
  // If it has been reaped already, its id may be another's.
  if (pid > 0 && waitpid(pid, nullptr, WNOHANG) == 0 && kill(pid, SIGKILL) == 0) {
    waitpid(pid, nullptr, 0);
  }
}

bool GroupWitness::AlsoGot(int signal, pid_t sender) {
  Question question = {++asked_, signal, sender, 0};
  if (send(socket_.get(), &question, sizeof question, MSG_NOSIGNAL | MSG_DONTWAIT) < 0)
    return false;
  // An answer that came too late for an earlier question may be ahead of this one's.
  for (pollfd ready = {socket_.get(), POLLIN};
       poll(&ready, 1, kAnswerMs) > 0 && recv(socket_.get(), &question, sizeof question, 0) > 0;) {
    if (question.number == asked_) return question.got != 0;
  }
  return false;
}

}  // namespace rankwatch
