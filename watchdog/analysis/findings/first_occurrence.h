#ifndef WATCHDOG_ANALYSIS_FINDINGS_FIRST_OCCURRENCE_H_
#define WATCHDOG_ANALYSIS_FINDINGS_FIRST_OCCURRENCE_H_

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/episodes.h"
#include "watchdog/analysis/ranks/event_stamp.h"

namespace rankwatch {

// A warning that shows the first time that something happened, and counts the rest.
class FirstOccurrence {
 public:
  struct Occurrence {
    EventStamp stamp;
    // Its step, and its order in the step. A rank that is heard of later may show an earlier one.
    std::pair<int64_t, uint64_t> place;
    std::string subject;
    uint64_t site = 0;
    std::set<Participant> ranks;
  };

  FirstOccurrence(proto::Finding::Kind kind, const JobState& job, Counters& counters)
      : kind_(kind), job_(job), counters_(counters) {}

  void Add(Occurrence another) {
    if (!first_ || another.place < first_->place) {
      if (first_) another.stamp = first_->stamp;
      first_ = std::move(another);
    } else if (another.place == first_->place) {
      first_->ranks.merge(another.ranks);
    }
    counters_.revision += ++count_ == 1;
  }

  void Tick(absl::Time now) {
    if (!first_ || now - first_->stamp.now < kSettleTime) return;
    counters_.revision += !std::exchange(settled_, true);
  }

  void AppendFinding(std::vector<proto::Finding>& findings) const {
    if (!first_) return;
    proto::Finding& finding = findings.emplace_back(NewFinding(kind_, proto::Finding::WARNING));
    first_->stamp.SetAsProof(finding);
    if (first_->place.first >= 0) finding.set_step(first_->place.first);
    finding.set_basis(proto::Finding::FIRST);
    finding.set_subject(first_->subject);
    *finding.mutable_site() = job_.definitions.site(first_->site);
    finding.set_occurrences(count_);
    finding.set_settled(settled_);
    Blame(first_->ranks, job_.processes, finding);
  }

 private:
  const proto::Finding::Kind kind_;
  const JobState& job_;
  Counters& counters_;
  std::optional<Occurrence> first_;
  uint64_t count_ = 0;
  bool settled_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDINGS_FIRST_OCCURRENCE_H_
