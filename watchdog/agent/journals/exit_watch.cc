#include "watchdog/agent/journals/exit_watch.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdint>

namespace rankwatch {
namespace {

// From the kernel's headers, which are newer than the ones that this is built with.
constexpr long kPidfdOpen = 434;
constexpr int kPeerPidfd = 77;
constexpr uint64_t kPidfdInfoExit = 1 << 3;
struct PidfdInfo {
  uint64_t mask;
  uint64_t cgroup;
  uint32_t ids[11];
  int32_t exit_code;
};
constexpr unsigned long kPidfdGetInfo = _IOWR(0xff, 11, PidfdInfo);

// Since Linux 6.16, the socket gives one even for a process that has been collected.
Descriptor PidfdOf(pid_t pid, const Descriptor& connection) {
  int fd = -1;
  socklen_t bytes = sizeof fd;
  const bool given = getsockopt(connection.get(), SOL_SOCKET, kPeerPidfd, &fd, &bytes) == 0;
  return Descriptor(given ? fd : static_cast<int>(syscall(kPidfdOpen, pid, 0)));
}

}  // namespace

ExitWatch::ExitWatch(pid_t pid, const Descriptor& connection)
    : pidfd_(PidfdOf(pid, connection)), process_(ProcessId::Of(pid)) {}

std::optional<proto::Exit> ExitWatch::Check() const {
  pollfd ended = {pidfd_.get(), POLLIN};
  if (process_ && (pidfd_.valid() ? poll(&ended, 1, 0) == 0 : process_->Running())) {
    return std::nullopt;
  }
  std::optional<int> status = process_ ? process_->ZombieStatus() : std::nullopt;
  PidfdInfo info = {.mask = kPidfdInfoExit};
  if (!status && ioctl(pidfd_.get(), kPidfdGetInfo, &info) == 0 &&
      (info.mask & kPidfdInfoExit) != 0) {
    status = info.exit_code;
  }
  proto::Exit exit;
  if (status && WIFSIGNALED(*status)) exit.set_signal(WTERMSIG(*status));
  if (status && WIFEXITED(*status)) exit.set_status(WEXITSTATUS(*status));
  return exit;
}

}  // namespace rankwatch
