#include "watchdog/analysis/findings/episodes.h"

#include <algorithm>
#include <utility>

namespace rankwatch {
namespace {

using proto::Finding;

bool SameCulprits(const Finding& a, const Finding& b) {
  return std::ranges::equal(a.culprit_locations(), b.culprit_locations(), {},
                            &proto::RankLocation::rank, &proto::RankLocation::rank);
}

// Whether agents need to hear of the difference. Times and the ranks that wait change all along.
bool Differ(const Finding& a, const Finding& b) {
  const auto state = [](const Finding& finding) {
    return std::tuple(finding.kind(), finding.severity(), finding.settled(), finding.resolved(),
                      finding.leaves_job_running(), finding.stacks_size());
  };
  return state(a) != state(b) || !SameCulprits(a, b);
}

}  // namespace

void Episodes::Stand(Finding facts, absl::Time now) {
  if (!open_) {
    began_ = now;
    const auto earlier = std::ranges::find_if(past_, [&](const Finding& past) {
      return past.kind() == facts.kind() && past.severity() == Finding::WARNING &&
             SameCulprits(past, facts);
    });
    facts.set_id(earlier == past_.end() ? ++counters_.ordinal : earlier->id());
    facts.set_occurrences(earlier == past_.end() ? 1 : earlier->occurrences() + 1);
    if (earlier != past_.end()) past_.erase(earlier);
  } else {
    facts.set_id(open_->id());
    facts.set_occurrences(open_->occurrences());
  }
  counters_.revision += !open_ || Differ(*open_, facts);
  open_ = std::move(facts);
}

void Episodes::End(bool resolved) {
  if (!open_) return;
  open_->set_resolved(resolved);
  open_->set_settled(true);
  if (past_.size() == kMaxPast) past_.erase(past_.begin() + 1);
  past_.push_back(*std::exchange(open_, std::nullopt));
  ++counters_.revision;
}

void Episodes::EndIfClosed(const Lives& lives) {
  if (!open_) return;
  const auto witness = lives.find(open_->witness());
  if (witness == lives.end() || witness->second.closed) End(open_->resolved());
}

void Episodes::AppendFindings(std::vector<Finding>& findings) const {
  findings.insert(findings.end(), past_.begin(), past_.end());
  if (open_) findings.push_back(*open_);
}

void Blame(const std::set<Participant>& culprits, const Processes& processes, Finding& finding) {
  for (const Participant who : culprits) {
    *finding.add_culprit_locations() = processes.Locate(who);
    if (finding.witness() == 0) finding.set_witness(who.process);
  }
  std::ranges::stable_sort(*finding.mutable_culprit_locations(), {}, &proto::RankLocation::rank);
}

}  // namespace rankwatch
