#include "watchdog/agent/enforcer.h"

#include <cstdint>
#include <map>
#include <optional>

#include "absl/algorithm/container.h"

namespace rankwatch {

using journal::GateState;
using proto::Finding;

bool Enforcer::Stops(const Finding& finding) const {
  if (finding.severity() != Finding::ERROR || !stop_on_.contains(finding.kind()) ||
      finding.leaves_job_running() || finding.resolved() || told_to_end_) {
    return false;
  }
  const proto::Family* family = known_.FamilyOf(finding);
  const auto is_new = [&](uint64_t process) { return !victims_.contains(process); };
  return !acted_on_.contains(finding.id()) ||
         (family != nullptr && absl::c_any_of(family->processes(), is_new));
}

const Finding* Enforcer::Fatal() const {
  const auto fatal =
      absl::c_find_if(known_.report().findings(), [&](const Finding& each) { return Stops(each); });
  return fatal == known_.report().findings().end() ? nullptr : &*fatal;
}

Victims Enforcer::TakeVictims(const Finding& finding, std::optional<ProcessId> command) {
  std::optional<proto::Family> family;
  if (const proto::Family* known = known_.FamilyOf(finding)) family = *known;
  // After the first stop, a rank that has yet to join is of whatever was started next.
  if (!acted_on_.insert(finding.id()).second && family) family->set_incomplete(false);
  Victims victims = FindVictims(family ? &*family : nullptr, journals_, command);
  if (family) victims_.insert(family->processes().begin(), family->processes().end());
  victims_.insert(victims.ids.begin(), victims.ids.end());
  return victims;
}

void Enforcer::MoveGates(bool coming) {
  GateState state = !coming || told_to_end_ ? GateState::kOpen : GateState::kChecking;
  std::map<uint64_t, GateState> others;
  const auto set = [&](const Finding& finding, GateState to) {
    const proto::Family* family = known_.FamilyOf(finding);
    if (family == nullptr) state = to, others.clear();
    for (int i = 0; family != nullptr && i < family->processes_size(); ++i)
      others[family->processes(i)] = to;
  };
  // Checking may have halted at an error that the job is to survive.
  for (const Finding& finding : known_.report().findings()) {
    if (finding.halted()) set(finding, GateState::kOpen);
  }
  for (const Finding& finding : known_.report().findings()) {
    if (Stops(finding)) set(finding, GateState::kClosed);
  }
  for (const uint64_t victim : victims_) others[victim] = GateState::kClosed;
  journals_.SetGateState(state, others);
}

}  // namespace rankwatch
