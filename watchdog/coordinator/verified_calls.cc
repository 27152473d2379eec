#include "watchdog/coordinator/verified_calls.h"

#include <algorithm>
#include <utility>

namespace rankwatch {

void VerifiedCalls::Join(int agent, uint64_t communicator) {
  Membership& membership = memberships_[agent][communicator];
  ++membership.ranks;
  membership.told = kNone;
  progress_[communicator].agents.insert(agent);
}

void VerifiedCalls::Leave(int agent, uint64_t communicator) {
  auto& own = memberships_[agent];
  const auto membership = own.find(communicator);
  if (membership == own.end() || --membership->second.ranks > 0) return;
  own.erase(membership);
  const auto progress = progress_.find(communicator);
  progress->second.agents.erase(agent);
  if (progress->second.agents.empty()) progress_.erase(progress);
}

bool VerifiedCalls::Await(int agent, const Wire* awaited) {
  bool reached = false;
  for (auto& [communicator, membership] : memberships_[agent]) {
    Progress& progress = progress_.at(communicator);
    membership.awaited = awaited == nullptr ? 0 : kNone;
    if (awaited != nullptr && awaited->contains(communicator)) {
      const uint64_t sequence = awaited->at(communicator);
      reached |= sequence <= progress.verified;
      if (sequence > progress.verified) membership.awaited = sequence;
    }
    progress.least_awaited = std::min(progress.least_awaited, membership.awaited);
  }
  return reached;
}

void VerifiedCalls::Advance(uint64_t communicator, uint64_t verified, std::vector<int>& due) {
  const auto entry = progress_.find(communicator);
  if (entry == progress_.end()) return;
  Progress& progress = entry->second;
  progress.verified = verified;
  if (verified < progress.least_awaited) return;
  progress.least_awaited = kNone;
  for (const int agent : progress.agents) {
    Membership& membership = memberships_[agent][communicator];
    if (membership.awaited <= verified) {
      if (membership.told != verified) due.push_back(agent);
      if (membership.awaited != 0) membership.awaited = kNone;
    }
    progress.least_awaited = std::min(progress.least_awaited, membership.awaited);
  }
}

void VerifiedCalls::Tell(int agent, Wire& news) {
  for (auto& [communicator, membership] : memberships_[agent]) {
    const uint64_t verified = progress_.at(communicator).verified;
    if (std::exchange(membership.told, verified) != verified) news[communicator] = verified;
  }
}

void VerifiedCalls::ForgetTold(int agent) {
  for (auto& [communicator, membership] : memberships_[agent]) membership.told = kNone;
}

}  // namespace rankwatch
