#ifndef WATCHDOG_ANALYSIS_FINDINGS_EPISODES_H_
#define WATCHDOG_ANALYSIS_FINDINGS_EPISODES_H_

#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/ranks/job_state.h"

namespace rankwatch {

// The findings of one detector, whose condition comes and goes. One that comes again for the same
// ranks is counted, not repeated.
class Episodes {
 public:
  explicit Episodes(Counters& counters) : counters_(counters) {}

  // The condition holds, and these are its facts now.
  void Stand(proto::Finding facts, absl::Time now);

  // It no longer holds. It is `resolved` if that is because the job has gone on.
  void End(bool resolved);

  // Leaves it as it stands, if it is about the whole job or a process that is closed.
  void EndIfClosed(const Lives& lives);

  // It turns out never to have held.
  void Withdraw() { counters_.revision += std::exchange(open_, std::nullopt).has_value(); }

  // When the condition began to hold, or `now` if it has not yet.
  absl::Time began(absl::Time now) const { return open_ ? began_ : now; }
  const std::optional<proto::Finding>& open() const { return open_; }

  void AppendFindings(std::vector<proto::Finding>& findings) const;

 private:
  static constexpr size_t kMaxPast = 8;

  Counters& counters_;
  std::optional<proto::Finding> open_;
  absl::Time began_;
  std::vector<proto::Finding> past_;
};

inline proto::Finding NewFinding(proto::Finding::Kind kind, proto::Finding::Severity severity) {
  proto::Finding finding;
  finding.set_kind(kind);
  finding.set_severity(severity);
  return finding;
}

// Sets the culprits' locations, in the order of their ranks.
void Blame(const std::set<Participant>& culprits, const Processes& processes,
           proto::Finding& finding);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDINGS_EPISODES_H_
