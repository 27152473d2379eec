// Follows NCCL's choice of network interfaces, as its ncclFindInterfaces makes it, and of RDMA.

#include <set>
#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "watchdog/doctor/file_checks.h"

namespace rankwatch::doctor {
namespace {

using InterfaceNames = std::vector<std::string>;

constexpr const char* kNcclOrder[] = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};

// Loopback, and what container and virtual machine tools add to a host.
constexpr std::string_view kLocal =
    "lo,docker,br-,veth,virbr,vnet,cni,flannel,cali,tunl,cilium,lxc,lxd,podman,kube-,nodelocaldns";

InterfaceNames Words(std::string_view line) {
  return absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty());
}

// Those that are up and have an address, in the order of getifaddrs: IPv4 first, then by index.
InterfaceNames Usable(const Machine& machine) {
  std::set<std::string> four = {"lo"}, six;
  for (const std::string_view line : absl::StrSplit(machine.Text("/proc/net/route"), '\n')) {
    if (const InterfaceNames words = Words(line); !words.empty()) four.insert(words.front());
  }
  for (const std::string_view line : absl::StrSplit(machine.Text("/proc/net/if_inet6"), '\n')) {
    if (const InterfaceNames words = Words(line); !words.empty()) six.insert(words.back());
  }
  const std::string family = machine.Variable("NCCL_SOCKET_FAMILY");
  if (family == "AF_INET") six.clear();
  if (family == "AF_INET6") four.clear();

  std::set<std::tuple<bool, int, std::string>> ordered;
  for (const std::string& name : machine.List("/sys/class/net")) {
    const std::string folder = "/sys/class/net/" + name;
    const std::string state = machine.Text(folder + "/operstate");
    int index = 0;
    if ((state == "up" || state == "unknown") && (four.contains(name) || six.contains(name)) &&
        absl::SimpleAtoi(machine.Text(folder + "/ifindex"), &index)) {
      ordered.emplace(!four.contains(name), index, name);
    }
  }
  InterfaceNames names;
  for (const auto& entry : ordered) names.push_back(std::get<std::string>(entry));
  return names;
}

// `pattern` is as in NCCL_SOCKET_IFNAME.
InterfaceNames Matching(InterfaceNames names, std::string_view pattern) {
  const bool excludes = absl::ConsumePrefix(&pattern, "^");
  const bool exact = absl::ConsumePrefix(&pattern, "=");
  const InterfaceNames items = absl::StrSplit(pattern, ',', absl::SkipEmpty());
  std::erase_if(names, [&](const std::string& name) {
    return excludes == absl::c_any_of(items, [&](const std::string& item) {
             const std::string start = item.substr(0, item.find(':'));
             return exact ? name == start : name.starts_with(start);
           });
  });
  return names;
}

bool UsesRdma(const Machine& machine) {
  if (machine.Variable("NCCL_IB_DISABLE") == "1" ||
      absl::EqualsIgnoreCase(machine.Variable("NCCL_NET"), "socket")) {
    return false;
  }
  return absl::c_any_of(machine.List("/sys/class/infiniband"), [&](const std::string& card) {
    const std::string ports = "/sys/class/infiniband/" + card + "/ports/";
    return absl::c_any_of(machine.List(ports), [&](const std::string& port) {
      return machine.Text(ports + port + "/state").ends_with(": ACTIVE");
    });
  });
}

}  // namespace

void CheckLockedMemory(const Machine& machine, Checks& checks) {
  if (!UsesRdma(machine)) return;
  const Checklist list(checks, "locked-memory");
  constexpr uint64_t kEnoughBytes = uint64_t{1} << 30;
  for (std::string_view line : absl::StrSplit(machine.Text("/proc/self/limits"), '\n')) {
    if (!absl::ConsumePrefix(&line, "Max locked memory") || Words(line).empty()) continue;
    uint64_t bytes = UINT64_MAX;
    if (!absl::SimpleAtoi(Words(line).front(), &bytes) || bytes >= kEnoughBytes) {
      return list.Ok("RDMA may lock as much memory as it needs");
    }
    return list.Warning(
        absl::StrCat("a process may lock only ", bytes >> 10, " kB, so NCCL may fail to use RDMA"),
        "set `ulimit -l unlimited`, or give Docker --ulimit memlock=-1");
  }
  list.NotChecked("/proc/self/limits does not list it");
}

void CheckNetwork(const Machine& machine, Checks& checks) {
  const Checklist list(checks, "network");
  const InterfaceNames usable = Usable(machine);
  if (usable.empty()) return list.NotChecked("/sys/class/net lists no interface with an address");
  const InterfaceNames outward = Matching(usable, absl::StrCat("^", kLocal));
  const std::string fix =
      outward.empty() ? "for a job on several machines, give this one a network; in Docker, use "
                        "--network=host"
                      : absl::StrCat(
                            "set NCCL_SOCKET_IFNAME to an interface that the other "
                            "machines reach; this one has ",
                            absl::StrJoin(outward, ", "));

  const std::string wanted = machine.Variable("NCCL_SOCKET_IFNAME");
  InterfaceNames chosen;
  if (wanted.size() > 1) {
    chosen = Matching(usable, wanted);
    if (chosen.empty()) {
      return list.Error(absl::StrCat("NCCL_SOCKET_IFNAME=", wanted,
                                     " matches no interface that is up and has an address"),
                        outward.empty() ? "unset NCCL_SOCKET_IFNAME" : fix);
    }
  }
  for (const char* pattern : kNcclOrder) {
    if (chosen.empty()) chosen = Matching(usable, pattern);
  }
  // The first is for finding peers. All of them carry data, unless RDMA does.
  if (UsesRdma(machine)) chosen.resize(std::min<size_t>(chosen.size(), 1));
  const InterfaceNames local = Matching(chosen, kLocal);
  if (local.empty()) return list.Ok("NCCL uses " + absl::StrJoin(chosen, ", "));
  list.Warning(absl::StrCat("NCCL uses ", absl::StrJoin(local, ", "),
                            ", which other machines cannot reach; a job on several will hang"),
               fix);
}

}  // namespace rankwatch::doctor
