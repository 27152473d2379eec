#include <cstdint>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "watchdog/doctor/file_checks.h"

namespace rankwatch::doctor {
namespace {

constexpr uint64_t kCapSysPtrace = uint64_t{1} << 19;

bool MayTraceAny(const Machine& machine) {
  for (std::string_view line : absl::StrSplit(machine.Text("/proc/self/status"), '\n')) {
    uint64_t capabilities = 0;
    if (absl::ConsumePrefix(&line, "CapEff:") && absl::SimpleHexAtoi(line, &capabilities)) {
      return (capabilities & kCapSysPtrace) != 0;
    }
  }
  return false;
}

}  // namespace

void CheckTracing(const Machine& machine, Checks& checks) {
  const Checklist list(checks, "stacks");
  if (!machine.Has("/proc/self/syscall")) {
    return list.Warning(
        "this kernel does not show where a blocked thread is, so native stacks are missing",
        "run the job on Linux itself, and not in a sandbox such as gVisor");
  }
  const std::string scope = machine.Text("/proc/sys/kernel/yama/ptrace_scope");
  if (scope.empty() || scope == "0" || (scope != "3" && MayTraceAny(machine))) {
    return list.Ok("the ranks' stacks may be read");
  }
  list.Warning(absl::StrCat("Yama's ptrace_scope is ", scope,
                            ", so a rank that is stopped or holds the GIL shows no Python stack"),
               scope == "3" ? "set kernel.yama.ptrace_scope to 0 in /etc/sysctl.d, and reboot"
                            : "run `sysctl kernel.yama.ptrace_scope=0` as root, or give Docker "
                              "--cap-add=SYS_PTRACE");
}

}  // namespace rankwatch::doctor
