#include "watchdog/agent/control/ras.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "watchdog/agent/control/placement.h"
#include "watchdog/base/descriptor.h"
#include "watchdog/base/files.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

constexpr int kDefaultPort = 28028;
constexpr size_t kMaxLines = 200, kMaxBytes = 64 << 10;

// RAS may wait twice for its own peers, five seconds each time, and then still answers.
constexpr absl::Duration kAnswerTime = absl::Seconds(12);

using Variables = std::map<std::string, std::string>;

// Empty for another user's process.
Variables VariablesOf(const ProcessId& process) {
  const std::string text = ReadFile(absl::StrCat("/proc/", process.pid, "/environ")).value_or("");
  Variables variables;
  for (const std::string_view variable : absl::StrSplit(text, '\0', absl::SkipEmpty())) {
    variables.insert(absl::StrSplit(variable, absl::MaxSplits('=', 1)));
  }
  return variables;
}

int PortOf(const ProcessId& rank) {
  const std::string address = VariablesOf(rank)["NCCL_RAS_ADDR"];
  int port = 0;
  return absl::SimpleAtoi(address.substr(address.rfind(':') + 1), &port) ? port : kDefaultPort;
}

// Empty unless a launcher started the process as one of several.
std::string JobOf(const ProcessId& process) {
  Variables variables = VariablesOf(process);
  return FindPlacement([&](const char* name) { return variables[name]; }, {}).job;
}

// With those of the job's ranks on this machine that have other agents. All of them listen on one
// port.
std::vector<ProcessId> WithTheirPeers(std::vector<ProcessId> ranks) {
  const std::string job = JobOf(ranks.front());
  for (const ProcessId& other : job.empty() ? std::vector<ProcessId>() : Descendants(0)) {
    if (JobOf(other) == job) ranks.push_back(other);
  }
  return ranks;
}

// /proc prints an address as 32-bit words in the machine's order. Connecting to zeros, the address
// of a listener on every interface, reaches this machine.
sockaddr_in6 AddressOf(std::string_view hex, int port) {
  uint32_t words[4] = {0, 0, htonl(0xffff), 0};
  for (size_t i = 0; 8 * i < hex.size() && i < 4; ++i) {
    if (!absl::SimpleHexAtoi(hex.substr(8 * i, 8), &words[hex.size() == 8 ? 3 : i])) break;
  }
  sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
  std::memcpy(&address.sin6_addr, words, sizeof words);
  return address;
}

std::optional<sockaddr_in6> OwnListener(const std::vector<ProcessId>& ranks) {
  std::set<std::string> sockets;
  for (const ProcessId& rank : WithTheirPeers(ranks)) {
    for (auto& [fd, name] : rank.OpenFiles()) sockets.insert(std::move(name));
  }
  const int wanted = PortOf(ranks.front());
  std::optional<sockaddr_in6> found;
  const std::string table =
      ReadFile("/proc/net/tcp").value_or("") + ReadFile("/proc/net/tcp6").value_or("");
  for (const std::string_view line : absl::StrSplit(table, '\n')) {
    // The slot, the local address and port, the remote ones, the state, ..., the inode.
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    if (fields.size() < 10 || fields[3] != "0A") continue;
    const std::pair<std::string_view, std::string_view> local = absl::StrSplit(fields[1], ':');
    if (int port = 0; !absl::SimpleHexAtoi(local.second, &port) || port != wanted) continue;
    if (!sockets.contains(absl::StrCat("socket:[", fields[9], "]"))) return std::nullopt;
    found = AddressOf(local.first, wanted);
  }
  return found;
}

Descriptor Connect(const sockaddr_in6& address) {
  // A machine may have no IPv6 at all.
  sockaddr_in old = {.sin_family = AF_INET, .sin_port = address.sin6_port};
  std::memcpy(&old.sin_addr, address.sin6_addr.s6_addr + 12, sizeof old.sin_addr);
  const bool is_old = IN6_IS_ADDR_V4MAPPED(&address.sin6_addr);
  Descriptor connection(socket(is_old ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const timeval limit = {.tv_sec = 1};
  setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
  setsockopt(connection.get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  const int result =
      is_old
          ? connect(connection.get(), reinterpret_cast<const sockaddr*>(&old), sizeof old)
          : connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address);
  return result == 0 ? std::move(connection) : Descriptor();
}

}  // namespace

std::vector<std::string> AskRas(const std::vector<ProcessId>& ranks) {
  const std::optional<sockaddr_in6> address = ranks.empty() ? std::nullopt : OwnListener(ranks);
  if (!address) return {};
  const Descriptor connection = Connect(*address);
  constexpr std::string_view kCommand = "status\n";
  if (send(connection.get(), kCommand.data(), kCommand.size(), MSG_NOSIGNAL) < 0) return {};

  std::string text;
  for (const absl::Time deadline = absl::Now() + kAnswerTime;
       text.size() < kMaxBytes && absl::Now() < deadline;) {
    char bytes[4096];
    const ssize_t count = recv(connection.get(), bytes, sizeof bytes, 0);
    if (count == 0 || (count < 0 && errno != EAGAIN)) break;
    if (count > 0) text.append(bytes, count);
  }
  std::vector<std::string> lines;
  for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipWhitespace())) {
    if (lines.size() < kMaxLines) lines.push_back(Printable(line));
  }
  return lines;
}

}  // namespace rankwatch
