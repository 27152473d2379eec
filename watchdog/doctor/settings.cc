#include <cstdlib>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "watchdog/doctor/file_checks.h"

namespace rankwatch::doctor {
namespace {

// As NCCL reads a number.
int64_t Number(const std::string& value) { return std::strtoll(value.c_str(), nullptr, 0); }

bool Set(const std::string&) { return true; }
bool On(const std::string& value) { return Number(value) != 0; }
bool Group(const std::string& value) { return absl::EqualsIgnoreCase(value, "GROUP"); }
bool Endless(const std::string& value) { return value == "0" || Number(value) >= 32; }
bool Brief(const std::string& value) { return Number(value) > 0 && Number(value) < 14; }
bool AnyDistance(const std::string& value) { return absl::EqualsIgnoreCase(value, "SYS"); }
bool Ll128(const std::string& value) {
  return absl::StrContainsIgnoreCase(value, "LL128") && !absl::StrContains(value, '^');
}

struct Risk {
  const char* name;
  bool (*applies)(const std::string& value);
  const char* effect;
};

constexpr Risk kRisks[] = {
    {"NCCL_ALGO", Set,
     "fails the calls that it leaves no algorithm, and must be alike on all ranks"},
    {"NCCL_COMM_ID", Set, "gives every communicator one address, so a second one can hang"},
    {"NCCL_HOSTID", Set,
     "makes NCCL misjudge which ranks share a machine, unless each has its own"},
    {"NCCL_IB_DISABLE", On, "sends the traffic between machines through sockets, which is slow"},
    {"NCCL_IB_TIMEOUT", Endless, "waits for ever on a lost InfiniBand packet"},
    {"NCCL_IB_TIMEOUT", Brief, "gives up on an InfiniBand packet within 35 ms"},
    {"NCCL_LAUNCH_MODE", Group, "is deprecated, and changes how kernels are launched"},
    {"NCCL_P2P_DISABLE", On, "turns off NVLink and direct copies between GPUs, which is slow"},
    {"NCCL_P2P_LEVEL", AnyDistance, "forces direct copies between CPU sockets, where many hang"},
    {"NCCL_PROTO", Ll128, "can corrupt data on hardware that does not support LL128"},
    {"NCCL_SHM_DISABLE", On, "sends traffic within a machine through the network, which is slow"},
};

}  // namespace

void CheckSettings(const Machine& machine, Checks& checks) {
  const Checklist list(checks, "settings");
  const size_t before = checks.size();
  for (const Risk& risk : kRisks) {
    const std::string value = machine.Variable(risk.name);
    if (value.empty() || !risk.applies(value)) continue;
    list.Warning(absl::StrCat(risk.name, "=", value.substr(0, 80), " ", risk.effect),
                 absl::StrCat("unless this machine is known to need ", risk.name,
                              ", unset it; ~/.nccl.conf and /etc/nccl.conf can set it too"));
  }
  if (checks.size() == before) list.Ok("no NCCL_* setting is known to be risky");
}

}  // namespace rankwatch::doctor
