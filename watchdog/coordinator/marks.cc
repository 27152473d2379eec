#include "watchdog/coordinator/marks.h"

#include <algorithm>
#include <utility>

namespace rankwatch {

void Marks::Join(int agent, uint64_t communicator) {
  Membership& membership = memberships_[agent][communicator];
  ++membership.ranks;
  membership.told = kNone;
  marks_[communicator].agents.insert(agent);
}

void Marks::Leave(int agent, uint64_t communicator) {
  auto& own = memberships_[agent];
  const auto membership = own.find(communicator);
  if (membership == own.end() || --membership->second.ranks > 0) return;
  own.erase(membership);
  const auto mark = marks_.find(communicator);
  mark->second.agents.erase(agent);
  if (mark->second.agents.empty()) marks_.erase(mark);
}

bool Marks::Await(int agent, const Wire* awaited) {
  bool reached = false;
  for (auto& [communicator, membership] : memberships_[agent]) {
    Mark& mark = marks_.at(communicator);
    membership.awaited = awaited == nullptr ? 0 : kNone;
    if (awaited != nullptr && awaited->contains(communicator)) {
      const uint64_t sequence = awaited->at(communicator);
      reached |= sequence <= mark.verified;
      if (sequence > mark.verified) membership.awaited = sequence;
    }
    mark.least_awaited = std::min(mark.least_awaited, membership.awaited);
  }
  return reached;
}

void Marks::Advance(uint64_t communicator, uint64_t verified, std::vector<int>& due) {
  const auto entry = marks_.find(communicator);
  if (entry == marks_.end()) return;
  Mark& mark = entry->second;
  mark.verified = verified;
  if (verified < mark.least_awaited) return;
  mark.least_awaited = kNone;
  for (const int agent : mark.agents) {
    Membership& membership = memberships_[agent][communicator];
    if (membership.awaited <= verified) {
      if (membership.told != verified) due.push_back(agent);
      if (membership.awaited != 0) membership.awaited = kNone;
    }
    mark.least_awaited = std::min(mark.least_awaited, membership.awaited);
  }
}

void Marks::Tell(int agent, Wire& marks) {
  for (auto& [communicator, membership] : memberships_[agent]) {
    const uint64_t verified = marks_.at(communicator).verified;
    if (std::exchange(membership.told, verified) != verified) marks[communicator] = verified;
  }
}

void Marks::ForgetTold(int agent) {
  for (auto& [communicator, membership] : memberships_[agent]) membership.told = kNone;
}

}  // namespace rankwatch
