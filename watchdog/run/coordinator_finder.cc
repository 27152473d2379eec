#include "watchdog/run/coordinator_finder.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/in.h>
#include <poll.h>

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "watchdog/agent/uplink/grpc_link.h"
#include "watchdog/base/host.h"
#include "watchdog/run/local_link.h"
#include "watchdog/transport/job_certificate.h"

namespace rankwatch {
namespace {

// Long enough for the other agents to be told of a rank that has exited here, and to stop theirs.
constexpr absl::Duration kLingerTime = absl::Seconds(15);

// A host's name often resolves to loopback, or not at all, on the others.
std::vector<std::string> OwnAddresses(int family, int port) {
  std::vector<std::string> addresses;
  ifaddrs* interfaces = nullptr;
  getifaddrs(&interfaces);
  for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
    char host[NI_MAXHOST];
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != family ||
        (each->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP ||
        getnameinfo(each->ifa_addr, sizeof(sockaddr_in6), host, sizeof host, nullptr, 0,
                    NI_NUMERICHOST) != 0 ||
        std::string_view(host).find('%') != std::string_view::npos) {
      continue;
    }
    addresses.push_back(family == AF_INET ? absl::StrCat(host, ":", port)
                                          : absl::StrCat("[", host, "]:", port));
  }
  freeifaddrs(interfaces);
  return addresses;
}

// gRPC takes the first of the addresses that answers.
std::string TargetFor(int port) {
  if (const auto v4 = OwnAddresses(AF_INET, port); !v4.empty())
    return "ipv4:" + absl::StrJoin(v4, ",");
  if (const auto v6 = OwnAddresses(AF_INET6, port); !v6.empty())
    return "ipv6:" + absl::StrJoin(v6, ",");
  return absl::StrCat("127.0.0.1:", port);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Link>> CoordinatorFinder::Dial(const Link::Wake& wake) {
  const Credentials& credentials = options_.credentials;
  const auto to = [&](const std::string& address, const Credentials& secrets) {
    return std::make_unique<GrpcLink>(Connect(address, secrets), secrets.token, wake);
  };
  if (!options_.daemon.empty()) return to(options_.daemon, credentials);
  if (server_ == nullptr && !options_.listen.empty()) {
    const bool own_tls = WantsJobCertificate(credentials);
    auto server = CoordinatorServer::Start(
        {options_.listen, own_tls ? ServerOfJob(credentials.token) : credentials});
    if (!server.ok()) {
      return to(options_.listen, own_tls ? ClientOfJob(credentials.token) : credentials);
    }
    server_ = *std::move(server);
  }
  if (server_ == nullptr && folder_ != nullptr) {
    const absl::StatusOr<std::string> address = folder_->FindHost([&] { return HostForFolder(); });
    if (server_ == nullptr && !address.ok() && options_.networked) return address.status();
    if (server_ == nullptr && address.ok() && !address->empty()) {
      return to(*address, Pinned(folder_->job().token(), folder_->job().certificate()));
    }
  }
  if (server_ == nullptr) server_ = CoordinatorServer::Start({}).value();
  return LinkLocally(server_->jobs(), wake);
}

std::string CoordinatorFinder::HostForFolder() {
  // A job on one machine takes no port, which might be one that it has just found free.
  const std::string address =
      options_.networked ? "[::]:0" : absl::StrCat("unix-abstract:rankwatch-", NewSecret());
  const proto::JobFile& job = folder_->job();
  auto server = CoordinatorServer::Start(
      {address, job.certificate().empty() ? Credentials{job.token()} : ServerOfJob(job.token())});
  if (!server.ok()) return "";
  server_ = *std::move(server);
  return options_.networked ? TargetFor(server_->port()) : address;
}

void CoordinatorFinder::Linger(Command& command) {
  if (server_ == nullptr || (!options_.networked && options_.listen.empty())) return;
  const absl::Time deadline = absl::Now() + kLingerTime;
  while (server_->jobs().agents() > 0 && absl::Now() < deadline &&
         std::ranges::none_of(command.TakeSignals(), TellsToEnd)) {
    pollfd signals = {command.signal_fd(), POLLIN};
    poll(&signals, 1, 10);
    command.HandleSignals();
  }
}

}  // namespace rankwatch
