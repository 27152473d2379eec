#include "watchdog/stacks/obstacles.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <array>
#include <cstdint>
#include <filesystem>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "watchdog/base/files.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

using proto::Obstacle;

struct SystemCall {
  int64_t number = -1;
  std::array<uint64_t, 4> arguments = {};
};

SystemCall SystemCallOf(pid_t pid, pid_t tid) {
  std::istringstream line(ProcFile(pid, absl::StrCat("task/", tid, "/syscall")));
  SystemCall call;
  line >> call.number >> std::hex;
  for (uint64_t& argument : call.arguments) line >> argument;
  return line ? call : SystemCall();
}

std::vector<std::vector<std::string>> Table(pid_t pid, std::string_view name) {
  std::vector<std::vector<std::string>> rows;
  const std::string text = ProcFile(pid, name);
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    rows.push_back(absl::StrSplit(line, ' ', absl::SkipEmpty()));
  }
  return rows;
}

// The kernel writes an address as words in the machine's order, then the port, in hexadecimal.
std::string PeerOf(pid_t pid, std::string_view inode) {
  for (const char* table : {"net/tcp", "net/tcp6"}) {
    for (const std::vector<std::string>& row : Table(pid, table)) {
      if (row.size() < 10 || row[9] != inode) continue;
      const std::pair<std::string_view, std::string_view> peer = absl::StrSplit(row[2], ':');
      std::array<uint32_t, 4> words = {};
      uint32_t port = 0;
      bool valid = absl::SimpleHexAtoi(peer.second, &port);
      for (size_t i = 0; i < words.size() && 8 * i < peer.first.size(); ++i) {
        valid &= absl::SimpleHexAtoi(peer.first.substr(8 * i, 8), &words[i]);
      }
      const bool v6 = peer.first.size() > 8;
      char text[INET6_ADDRSTRLEN] = "";
      inet_ntop(v6 ? AF_INET6 : AF_INET, words.data(), text, sizeof text);
      return valid && port != 0 ? absl::StrCat(v6 ? "[" : "", text, v6 ? "]:" : ":", port) : "";
    }
  }
  return "";
}

std::string FileSystemOf(pid_t pid, std::string_view path) {
  std::string type;
  size_t longest = 0;
  for (const std::vector<std::string>& row : Table(pid, "mounts")) {
    if (row.size() < 3 || row[1].size() < longest) continue;
    if (row[1] != "/" && !path.starts_with(row[1] + "/")) continue;
    longest = row[1].size();
    type = row[2];
  }
  return type;
}

Obstacle Of(Obstacle::Kind kind, std::string_view name = "") {
  Obstacle obstacle;
  obstacle.set_kind(kind);
  obstacle.set_name(Printable(name));
  return obstacle;
}

Obstacle OfDescriptor(pid_t pid, uint64_t descriptor, Obstacle::Kind if_file = Obstacle::FILE) {
  std::error_code error;
  const std::string path = std::filesystem::read_symlink(
      absl::StrCat("/proc/", pid, "/fd/", static_cast<int>(descriptor)), error);
  if (path.starts_with("/dev/pts/") || path.starts_with("/dev/tty")) return Of(Obstacle::TERMINAL);
  if (path.starts_with("pipe:")) return Of(Obstacle::PIPE);
  if (path.starts_with("socket:[")) {
    return Of(Obstacle::SOCKET, PeerOf(pid, path.substr(8, path.size() - 9)));
  }
  if (!path.starts_with("/") || path.starts_with("/dev/nvidia")) return {};
  Obstacle file = Of(if_file, path);
  file.set_file_system(Printable(FileSystemOf(pid, path)));
  return file;
}

Obstacle OfFirstPolled(pid_t pid, uint64_t address) {
  int descriptor = -1;
  const iovec local = {&descriptor, sizeof descriptor};
  const iovec remote = {reinterpret_cast<void*>(address), sizeof descriptor};  // NOLINT
  process_vm_readv(pid, &local, 1, &remote, 1, 0);
  return OfDescriptor(pid, descriptor);
}

Obstacle OfChild(int64_t child) {
  return Of(Obstacle::CHILD,
            absl::StripAsciiWhitespace(ProcFile(static_cast<pid_t>(child), "comm")));
}

Obstacle ObstacleIn(pid_t pid, const SystemCall& call) {
  const auto [first, second, third, fourth] = call.arguments;
  switch (call.number) {
    case SYS_read:
    case SYS_pread64:
    case SYS_readv:
    case SYS_write:
    case SYS_pwrite64:
    case SYS_writev:
    case SYS_fsync:
    case SYS_fdatasync:
    case SYS_connect:
    case SYS_recvfrom:
    case SYS_recvmsg:
    case SYS_sendto:
    case SYS_sendmsg:
      return OfDescriptor(pid, first);
    case SYS_flock:
      return OfDescriptor(pid, first, Obstacle::LOCK_FILE);
    case SYS_fcntl:
      return second == F_SETLKW || second == F_OFD_SETLKW
                 ? OfDescriptor(pid, first, Obstacle::LOCK_FILE)
                 : Obstacle();
    case SYS_poll:
    case SYS_ppoll:
      return second == 1 ? OfFirstPolled(pid, first) : Obstacle();
    case SYS_select:
    case SYS_pselect6:
      return first == 1 ? OfDescriptor(pid, 0) : Obstacle();
    case SYS_wait4:
      return OfChild(static_cast<int>(first));
    case SYS_waitid:
      return OfChild(static_cast<int>(second));
    default:
      return {};
  }
}

}  // namespace

void FindObstacles(pid_t pid, std::vector<proto::ThreadStack>& threads) {
  std::vector<SystemCall> calls;
  calls.reserve(threads.size());
  for (const proto::ThreadStack& thread : threads) calls.push_back(SystemCallOf(pid, thread.tid()));
  // futex(address, operation, value, timeout). rankwatch's own threads wait, with a timeout, on
  // memory that they share with the agent.
  const auto on_own_memory = [](const SystemCall& call) {
    return (call.arguments[1] & FUTEX_PRIVATE_FLAG) != 0;
  };
  const bool all_parked = absl::c_all_of(calls, [&](const SystemCall& call) {
    return call.number == SYS_futex && (call.arguments[3] == 0 || !on_own_memory(call));
  });
  for (size_t i = 0; i < threads.size(); ++i) {
    if (threads[i].activity() == proto::ThreadStack::COMPUTING) continue;
    const bool locked_out = all_parked && on_own_memory(calls[i]);
    const Obstacle found = locked_out ? Of(Obstacle::LOCK) : ObstacleIn(pid, calls[i]);
    if (found.kind() != Obstacle::NO_OBSTACLE) *threads[i].mutable_waits_for() = found;
  }
}

}  // namespace rankwatch
