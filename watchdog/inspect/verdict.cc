#include "watchdog/inspect/verdict.h"

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/analysis/analysis.h"
#include "watchdog/analysis/findings/episodes.h"
#include "watchdog/analysis/ranks/stack_collector.h"
#include "watchdog/base/printable.h"
#include "watchdog/inspect/missing_keys.h"
#include "watchdog/inspect/position.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch::inspect {
namespace {

using proto::Finding;
using proto::SeenRank;
using proto::ShownWait;

constexpr int kMaxLocations = 16;

bool WasRead(const SeenRank& rank) {
  return absl::c_any_of(rank.stacks().threads(), [](const proto::ThreadStack& thread) {
    return !thread.python().empty() || !thread.native().empty() ||
           thread.activity() == proto::ThreadStack::STOPPED;
  });
}

// The ranks by what they do. One that moves from call to call is in none of these.
struct Census {
  explicit Census(const proto::Inspection& inspection) {
    std::map<std::string, size_t> alike;
    for (int rank = 0; rank < inspection.world_size(); ++rank) unseen.insert(rank);
    for (const SeenRank& rank : inspection.ranks()) {
      unseen.erase(rank.rank());
      std::optional<ShownWait> wait = WaitOf(rank);
      if (wait && rank.still()) {
        if (wait->inside() != ShownWait::SPIN) waiting.push_back(&rank);
        if (const proto::Dictionary* loop = LoopOverKeys(rank))
          wait->mutable_call()->set_key(loop->current_key());
        const auto [index, fresh] = alike.emplace(wait->SerializeAsString(), waits.size());
        if (fresh) waits.push_back(*wait);
        waits[index->second].add_ranks(rank.rank());
      } else if (!WasRead(rank) || (rank.makes_calls() && !rank.still())) {
        ++others;
      } else {
        elsewhere.push_back(&rank);
      }
    }
    std::ranges::stable_sort(waits, std::greater(), &ShownWait::ranks_size);
  }

  std::vector<const SeenRank*> waiting, elsewhere;
  std::vector<ShownWait> waits;  // With those that ranks may be in. The most common first.
  size_t others = 0;
  std::set<int> unseen;
};

// The analysis merges equal stacks, and needs to be told only which process is which rank.
void ShowStacks(const std::vector<const SeenRank*>& ranks, int world_size, Finding& finding) {
  Processes processes;
  StackCollector collector;
  std::set<uint64_t> ids;
  for (const SeenRank* rank : ranks) {
    const uint64_t id = *ids.insert(rank->rank() + 1).first;
    proto::Process started;
    started.set_launcher_rank(rank->rank());
    started.set_launcher_size(world_size);
    processes.Start(id, started);
    collector.Add(id, rank->stacks());
  }
  collector.Show(ids, absl::InfinitePast(), processes, finding);
}

std::vector<const SeenRank*> All(const proto::Inspection& inspection) {
  std::vector<const SeenRank*> ranks;
  for (const SeenRank& rank : inspection.ranks()) ranks.push_back(&rank);
  return ranks;
}

Finding OfWaits(const proto::Inspection& inspection, const Census& census) {
  Finding finding = NewFinding(Finding::STALL, Finding::WARNING);
  finding.set_basis(Finding::FAR_END);
  const bool absent_are_still = absl::c_all_of(census.elsewhere, std::mem_fn(&SeenRank::still));
  const bool all_wait = census.elsewhere.empty() && census.others == 0 && census.unseen.empty();
  if (!census.elsewhere.empty()) {
    // Where most ranks are at work, the few that wait may only have less of it.
    if (absent_are_still || census.elsewhere.size() <= census.waiting.size()) {
      for (const SeenRank* rank : census.elsewhere) finding.add_culprits(rank->rank());
    }
    ShowStacks(census.elsewhere, inspection.world_size(), finding);
  } else if (!census.unseen.empty() && inspection.one_machine()) {
    finding.mutable_culprits()->Assign(census.unseen.begin(), census.unseen.end());
    *finding.mutable_more_silent() = finding.culprits();
  } else if (std::optional<Finding> of_keys = MissingKeys(census.waiting)) {
    finding = *std::move(of_keys);
  } else if (all_wait && census.waits.size() == 2 &&
             census.waits[0].ranks_size() > census.waits[1].ranks_size() &&
             census.waits[0].call().site().id() != census.waits[1].call().site().id()) {
    finding.set_basis(Finding::MAJORITY);
    *finding.mutable_culprits() = census.waits[1].ranks();
  }
  for (const ShownWait& wait : census.waits) {
    ShownWait& shown = *finding.add_waits() = wait;
    if (finding.basis() == Finding::FAR_END && wait.inside() != ShownWait::SPIN)
      *shown.mutable_absent() = finding.culprits();
  }
  if (finding.stacks().empty() && finding.kind() == Finding::STALL)
    ShowStacks(All(inspection), inspection.world_size(), finding);
  return finding;
}

std::optional<Finding> Judge(const proto::Inspection& inspection, const Census& census) {
  // A rank that moves from call to call may be what the others wait for, and will come.
  if (!census.waiting.empty() &&
      (census.others == 0 || !census.elsewhere.empty() || census.waiting.size() > census.others)) {
    return OfWaits(inspection, census);
  }
  const bool all_idle = absl::c_all_of(inspection.ranks(), [](const SeenRank& rank) {
    return rank.still() && WasRead(rank) &&
           rank.stacks().threads(0).activity() != proto::ThreadStack::COMPUTING;
  });
  if (!all_idle || !census.unseen.empty()) return std::nullopt;
  Finding finding = NewFinding(Finding::NO_PROGRESS, Finding::WARNING);
  ShowStacks(All(inspection), inspection.world_size(), finding);
  return finding;
}

}  // namespace

proto::Report ReportOn(const proto::Inspection& inspection) {
  proto::Report report;
  report.set_format(kReportFormat);
  report.set_from_stacks(true);
  report.set_job(inspection.job());
  report.set_world_size(inspection.world_size());
  report.set_ranks_seen(inspection.ranks_size());
  const Census census(inspection);
  if (std::optional<Finding> finding = Judge(inspection, census)) {
    finding->set_settled(true);
    finding->set_seconds(inspection.seconds());
    for (const SeenRank& rank : inspection.ranks()) {
      if (finding->culprit_locations_size() == kMaxLocations ||
          !absl::c_binary_search(finding->culprits(), rank.rank()))
        continue;
      proto::RankLocation& at = *finding->add_culprit_locations();
      at.set_rank(rank.rank());
      at.set_host(rank.host());
      at.set_pid(rank.pid());
    }
    *report.add_findings() = *std::move(finding);
  } else {
    Finding evidence;
    ShowStacks(All(inspection), inspection.world_size(), evidence);
    *report.mutable_stacks() = evidence.stacks();
    if (inspection.privileged_command().empty())
      *report.mutable_unchecked() = evidence.stack_problems();
  }
  if (const std::set<int>& unseen = census.unseen; !unseen.empty() && !inspection.one_machine()) {
    report.add_unchecked(RanksPhrase(std::vector(unseen.begin(), unseen.end())) + ", out of sight");
  }
  if (!inspection.privileged_command().empty()) {
    report.add_unchecked(Printable(absl::StrCat(
        "the stacks, since this user may not trace the ranks. For those, run `",
        inspection.privileged_command(), "`. A container needs --cap-add=SYS_PTRACE")));
  }
  Explain(report);
  return report;
}

}  // namespace rankwatch::inspect
