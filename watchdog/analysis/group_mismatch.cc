#include "watchdog/analysis/group_mismatch.h"

#include <algorithm>

#include "absl/algorithm/container.h"

namespace rankwatch {

using proto::Finding;

bool GroupClaims::Add(Participant who, const proto::Join& join, const Proof& proof) {
  if (settled_) return false;
  Claimants& claimants = claims_[{join.size()}];
  const bool taken = claimants.by_rank.contains(join.rank());
  claimants.by_rank.emplace(join.rank(), who);
  ++claimants_;
  expected_ = std::max(expected_, join.size());
  return Prove(taken || claims_.size() > 1, proof);
}

bool GroupClaims::Add(Participant who, const proto::Group& group, const Proof& proof) {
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
  return Prove(contradicted, proof);
}

bool GroupClaims::Prove(bool contradicted, const Proof& proof) {
  if (contradicted && !proof_) proof_ = proof;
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

Finding GroupClaims::Describe(const Processes& processes, const Definitions& definitions) const {
  std::vector<const decltype(claims_)::value_type*> ordered;
  for (const auto& entry : claims_) ordered.push_back(&entry);
  const auto votes = [](const auto* entry) { return entry->second.by_rank.size(); };
  std::ranges::stable_sort(ordered, std::greater(), votes);
  const bool majority = ordered.size() > 1 && votes(ordered[0]) > votes(ordered[1]);

  Finding finding;
  finding.set_kind(Finding::GROUP_MISMATCH);
  finding.set_severity(Finding::ERROR);
  finding.set_basis(majority ? Finding::MAJORITY : Finding::ALL_INVOLVED);
  finding.set_settled(settled_);
  finding.set_halted(true);
  proof_->Stamp(finding);
  for (const auto* entry : ordered) {
    const auto& [claim, claimants] = *entry;
    proto::Side& side = *finding.add_sides();
    side.set_group_size(claim.size);
    side.mutable_group_members()->Assign(claim.members.begin(), claim.members.end());
    if (claimants.site != 0) *side.add_calls()->mutable_site() = definitions.site(claimants.site);
    for (const auto& [rank, who] : claimants.by_rank) {
      side.add_ranks(processes.GlobalRank(who));
      const bool blamed = ordered.size() == 1 ? claimants.by_rank.count(rank) > 1
                                              : !majority || entry != ordered.front();
      if (blamed) *finding.add_culprit_locations() = processes.Locate(who);
    }
    absl::c_sort(*side.mutable_ranks());
  }
  return finding;
}

}  // namespace rankwatch
