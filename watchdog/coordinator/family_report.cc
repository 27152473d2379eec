#include "watchdog/coordinator/family_report.h"

#include <algorithm>
#include <cstdint>

namespace rankwatch {

using proto::Finding;

void KeepOwnFamilies(const AgentProcesses& agent, const ConnectedProcesses& connected,
                     bool only_agent, proto::Verdict& verdict) {
  auto& findings = *verdict.mutable_report()->mutable_findings();
  const auto foreign = [&](const Finding& finding) {
    const uint64_t family = connected.FamilyOf(finding.witness());
    const auto apart = [&](uint64_t rank) {
      return !connected.Incomplete(rank) && connected.FamilyOf(rank) != family;
    };
    return finding.witness() != 0 && !agent.running.contains(finding.witness()) &&
           !agent.ranks.empty() && std::ranges::all_of(agent.ranks, apart) &&
           (family != 0 || !only_agent);
  };
  findings.erase(std::remove_if(findings.begin(), findings.end(), foreign), findings.end());

  for (const Finding& finding : findings) {
    if (finding.severity() != Finding::ERROR || finding.witness() == 0) continue;
    proto::Family& own = (*verdict.mutable_families())[finding.id()];
    own.set_incomplete(connected.Incomplete(finding.witness()));
    const uint64_t family = connected.FamilyOf(finding.witness());
    for (const uint64_t process : agent.running) {
      if (process == finding.witness() || (family != 0 && connected.FamilyOf(process) == family)) {
        own.add_processes(process);
      }
    }
  }
}

}  // namespace rankwatch
