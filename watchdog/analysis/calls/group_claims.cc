#include "watchdog/analysis/calls/group_claims.h"

#include <algorithm>

#include "absl/algorithm/container.h"

namespace rankwatch {

bool GroupClaims::Add(Participant who, const proto::Join& join, const EventStamp& stamp) {
  if (settled_) return false;
  Claimants& claimants = claims_[{join.size()}];
  const bool taken = claimants.by_rank.contains(join.rank());
  claimants.by_rank.emplace(join.rank(), who);
  ++claimants_;
  expected_ = std::max(expected_, join.size());
  return Prove(taken || claims_.size() > 1, stamp);
}

bool GroupClaims::Add(Participant who, const proto::Group& group, const EventStamp& stamp) {
  if (settled_) return false;
  Claimants& claimants =
      claims_[{group.members_size(), {group.members().begin(), group.members().end()}}];
  if (!claimants.by_rank.contains(group.rank())) {
    claimants.by_rank.emplace(group.rank(), who);
    ++claimants_;
  }
  if (claimants.site == 0) claimants.site = group.site();
  claimants.connecting |= group.connecting();
  expected_ = group.world_size();

  // Ranks may each list only their own group, as long as nobody counts on a rank that lists
  // another.
  bool contradicted = false;
  for (const auto& [claim, believers] : claims_) {
    if (!believers.connecting) continue;
    for (const auto& [other, dissenters] : claims_) {
      contradicted |= &other != &claim && absl::c_any_of(claim.members, [&](int member) {
        return dissenters.by_rank.contains(member);
      });
    }
  }
  return Prove(contradicted, stamp);
}

bool GroupClaims::Prove(bool contradicted, const EventStamp& stamp) {
  if (contradicted && !proof_) proof_ = stamp;
  settled_ = proof_ && claimants_ >= expected_;
  return proof_.has_value();
}

void GroupClaims::Withdraw(int rank) {
  if (proof_ || claims_.empty()) return;
  claimants_ -= static_cast<int>(claims_.begin()->second.by_rank.erase(rank));
  if (claimants_ == 0) claims_.clear();
}

bool GroupClaims::Settle(absl::Time now) {
  if (!proof_ || settled_ || now - proof_->now < kSettleTime) return false;
  return settled_ = true;
}

}  // namespace rankwatch
