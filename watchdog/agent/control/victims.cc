#include "watchdog/agent/control/victims.h"

#include <map>
#include <set>
#include <string>

#include "absl/algorithm/container.h"

namespace rankwatch {

Victims FindVictims(const proto::Family* family, const Journals& journals,
                    const std::optional<ProcessId>& lone) {
  const bool incomplete = family == nullptr || family->incomplete();
  const auto is_kin = [&](const WatchedProcess& process) {
    return family != nullptr ? absl::c_linear_search(family->processes(), process.id())
                             : process.is_rank() || journals.ranks().empty();
  };
  // A rank that has yet to join is known by the launcher that it shares with those that have.
  std::map<pid_t, std::set<std::string>> launched;
  for (const auto& process : journals.processes()) {
    if (!process->process() || !is_kin(*process)) continue;
    launched[process->parent_pid()].insert(process->process()->CommandLine());
  }

  Victims victims;
  for (const auto& process : journals.processes()) {
    const bool awaited = incomplete && process->unjoined() &&
                         (launched.empty() || launched.contains(process->parent_pid()));
    const bool chosen = is_kin(*process) || awaited;
    if (chosen) victims.ids.push_back(process->id());
    if (!process->process() || !process->process()->Running()) continue;
    if (chosen) victims.ranks.push_back(*process->process());
    if (!chosen && process->is_rank()) victims.spared.push_back(*process->process());
  }
  if (!incomplete) return victims;

  // One with no journal yet must have their command line too.
  for (const auto& [launcher, commands] : launched) {
    for (const ProcessId& other : Descendants(launcher, journals.ranks())) {
      if (other.Parent() == launcher && commands.contains(other.CommandLine()) &&
          !absl::c_linear_search(victims.ranks, other)) {
        victims.ranks.push_back(other);
      }
    }
  }
  if (victims.ranks.empty() && lone && Descendants(lone->pid).empty()) victims.ranks = {*lone};
  return victims;
}

}  // namespace rankwatch
