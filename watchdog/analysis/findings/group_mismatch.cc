// GROUP_MISMATCH: ranks disagree on a communicator's size or members.

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/findings/detector.h"

namespace rankwatch {
namespace {

using proto::Finding;

Finding DescribeClaims(const GroupClaims& group, const JobModel& job) {
  std::vector<const std::pair<const GroupClaims::Claim, GroupClaims::Claimants>*> ordered;
  for (const auto& entry : group.claims()) ordered.push_back(&entry);
  const auto votes = [](const auto* entry) { return entry->second.by_rank.size(); };
  std::ranges::stable_sort(ordered, std::greater(), votes);
  const bool majority = ordered.size() > 1 && votes(ordered[0]) > votes(ordered[1]);

  Finding finding = NewFinding(Finding::GROUP_MISMATCH, Finding::ERROR);
  finding.set_basis(majority ? Finding::MAJORITY : Finding::ALL_INVOLVED);
  finding.set_settled(group.settled());
  finding.set_halted(true);
  group.proof()->SetAsProof(finding);
  for (const auto* entry : ordered) {
    const auto& [claim, claimants] = *entry;
    proto::Side& side = *finding.add_sides();
    side.set_group_size(claim.size);
    side.mutable_group_members()->Assign(claim.members.begin(), claim.members.end());
    if (claimants.site != 0)
      *side.add_calls()->mutable_site() = job.definitions.site(claimants.site);
    for (const auto& [rank, who] : claimants.by_rank) {
      side.add_ranks(job.processes.GlobalRank(who));
      const bool blamed = ordered.size() == 1 ? claimants.by_rank.count(rank) > 1
                                              : !majority || entry != ordered.front();
      if (blamed) *finding.add_culprit_locations() = job.processes.Locate(who);
    }
    absl::c_sort(*side.mutable_ranks());
  }
  return finding;
}

class GroupMismatch final : public Detector {
 public:
  using Detector::Detector;

  void AppendFindings(std::vector<Finding>& findings) const override {
    job_.ForEachGroup([&](const GroupClaims& group) {
      if (group.proof()) findings.push_back(DescribeClaims(group, job_));
    });
  }
};

const Registration<GroupMismatch> kGroupMismatch("group_mismatch");

}  // namespace
}  // namespace rankwatch
