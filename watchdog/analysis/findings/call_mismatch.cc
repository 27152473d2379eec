// Calls that disagree: every *_MISMATCH but GROUP_MISMATCH. Each Communicator has compared them as
// they came, since the gates wait for that.

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <vector>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/calls/keys.h"
#include "watchdog/analysis/calls/shown_calls.h"
#include "watchdog/analysis/calls/sides.h"
#include "watchdog/analysis/findings/detector.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr int kSidesWithContext = 4, kBlocksShown = 4;

void DescribeKeys(const std::vector<Keys>& lists, Finding& finding) {
  Keys all, missing;
  for (const Keys& list : lists) absl::c_move(Lacking(all, list), std::back_inserter(all));
  for (int i = 0; i < finding.sides_size(); ++i) {
    if (lists[i].empty()) continue;
    const Keys lacking = Lacking(lists[i], all);
    finding.mutable_sides(i)->mutable_keys()->Assign(lists[i].begin(), lists[i].end());
    finding.mutable_sides(i)->mutable_missing_keys()->Assign(lacking.begin(), lacking.end());
    absl::c_move(Lacking(missing, lacking), std::back_inserter(missing));
  }
  finding.mutable_missing_keys()->Assign(missing.begin(), missing.end());
}

void DescribeParting(const Disagreement& found, const Divergence& divergence, Finding& finding) {
  for (int side = 0; side < std::min(finding.sides_size(), 2); ++side) {
    const std::vector<proto::Site>& callers = found.parting.callers[side];
    finding.mutable_sides(side)->mutable_callers()->Assign(callers.begin(), callers.end());
  }
  for (const auto& [side, branch] : found.parting.branches) {
    // The keys say why a loop over them ended.
    if (found.keys && branch.condition().form() >= proto::Condition::LOOP) continue;
    proto::Branch& shown = *finding.add_branches() = branch;
    *shown.mutable_ranks() = finding.sides(side).ranks();
  }
  if (!found.slip) return;
  proto::Slip& slip = *finding.mutable_slip();
  *slip.mutable_ranks() = finding.sides(found.slip->rank != found.sides[0].ranks.front()).ranks();
  slip.set_calls(found.slip->calls);
  slip.set_proven_at(divergence.at->sequence);
}

class CallMismatch final : public Detector {
 public:
  using Detector::Detector;

  void AppendFindings(std::vector<Finding>& findings) const override {
    job_.ForEachCommunicator([&](const Communicator& communicator) {
      communicator.ForEachDivergence([&](const Divergence& each, const SequenceMatcher& matcher) {
        Finding& finding =
            findings.emplace_back(Describe(communicator, each, matcher.After(each.at->sequence)));
        finding.set_halted(matcher.halted_at() == each.at->sequence);
        ListMembers(communicator, each, finding);
        AddStepsWithAllKeys(communicator, each, finding);
      });
    });
  }

 private:
  Finding Describe(const Communicator& communicator, const Divergence& divergence,
                   const Positions& after) const {
    const auto global = [&](int rank) { return communicator.GlobalRank(rank); };
    const Disagreement found = Compare(divergence, after, job_.definitions);
    Finding finding =
        NewFinding(found.kind, divergence.certain ? Finding::ERROR : Finding::WARNING);
    finding.set_basis(found.basis);
    finding.set_settled(divergence.settled);
    finding.set_after_capture(!divergence.certain && divergence.at->after_capture());
    divergence.proof.SetAsProof(finding);

    for (const proto::Block& block : found.blocks) {
      if (finding.blocks_size() == kBlocksShown) break;
      proto::Block& shown = *finding.add_blocks() = block;
      shown.set_sender(global(block.sender()));
      shown.set_receiver(global(block.receiver()));
    }
    for (const Side& side : found.sides) {
      proto::Side& shown = *finding.add_sides() =
          ShowSide(side, found.before, divergence, job_.definitions, global);
      if (finding.sides_size() <= kSidesWithContext) {
        ShowContext(side, found.before, found.after, job_.definitions, global, shown);
      }
      const int64_t step = side.call->step();
      if (step >= 0 && (!finding.has_step() || step < finding.step())) finding.set_step(step);
      if (&side == &found.sides.front() && found.basis != Finding::ALL_INVOLVED) continue;
      for (const int rank : side.ranks) {
        *finding.add_culprit_locations() = job_.processes.Locate(*communicator.who(rank));
      }
    }
    if (found.keys) {
      DescribeKeys(*found.keys, finding);
      finding.set_keys_name_tensors(found.sides.front().call->key_origin() ==
                                        proto::Call::TENSOR_NAMES &&
                                    !found.keys->front().empty());
    } else if (const auto names = PackedNames(found.sides, job_.definitions);
               names && found.kind == Finding::SIZE_MISMATCH) {
      DescribeKeys(*names, finding);
    }
    DescribeParting(found, divergence, finding);
    return finding;
  }

  void ListMembers(const Communicator& communicator, const Divergence& divergence,
                   Finding& finding) const {
    const bool collective = !IsTransfer(divergence.at->variants.front().call.signature());
    const bool subgroup = communicator.size() < job_.processes.world_size();
    for (int rank = 0; rank < communicator.size(); ++rank) {
      if (!communicator.who(rank)) continue;
      if (subgroup) finding.add_members(communicator.GlobalRank(rank));
      if (collective && !divergence.notes.contains(rank))
        finding.add_absent(communicator.GlobalRank(rank));
    }
    absl::c_sort(*finding.mutable_members());
    absl::c_sort(*finding.mutable_absent());
  }

  void AddStepsWithAllKeys(const Communicator& communicator, const Divergence& divergence,
                           Finding& finding) const {
    for (const Variant& variant : divergence.at->variants) {
      const proto::StepRange* steps = communicator.StepsWithKeys(variant.call.keys());
      if (steps != nullptr && steps->last() < finding.step() &&
          std::ssize(job_.definitions.keys(variant.call.keys())) == finding.sides(0).keys_size() &&
          finding.sides(0).missing_keys().empty()) {
        *finding.mutable_steps_with_all_keys() = *steps;
      }
    }
  }
};

const Registration<CallMismatch> kCallMismatch("call_mismatch");

}  // namespace
}  // namespace rankwatch
