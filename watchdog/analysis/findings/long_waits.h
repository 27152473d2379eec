#ifndef WATCHDOG_ANALYSIS_FINDINGS_LONG_WAITS_H_
#define WATCHDOG_ANALYSIS_FINDINGS_LONG_WAITS_H_

#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/hang_detector.h"

namespace rankwatch {

// DEADLOCK, STALL and STUCK_COLLECTIVE, of which each rules out those after it. They share a
// detector because one wait may turn from one into another, and is still the same finding.
class LongWaits final : public HangDetector {
 public:
  using HangDetector::HangDetector;

  bool Tick(const WaitGraph& graph, absl::Time now) override;

 private:
  // Each returns whether its condition holds.
  bool CheckCycle(const WaitGraph& graph, absl::Time now);  // In deadlock.cc.
  bool CheckChain(const WaitGraph& graph, absl::Time now);  // In stall.cc.
  bool CheckStuck(const WaitGraph& graph, absl::Time now);  // In stuck_collective.cc.

  // Blames those of a cycle's ranks that left their own order of calls, or else all of them.
  void BlameCycle(const Edges& edges, proto::Finding& finding) const;
  void StandWait(proto::Finding finding, const Edges& edges, absl::Time now);

  // The call that a rank waits for may be among the events that are still on their way.
  absl::Duration patience() const {
    return job_.policy.patience() + (episodes_.open() ? absl::ZeroDuration() : job_.lag);
  }
  absl::Duration Idle(const Edge& edge, absl::Time now) const {
    return job_.life(edge.who.process).Idle(*edge.standing, now);
  }

  std::set<uint64_t> waiters_;  // The processes of the open episode.
  absl::Time proven_at_;        // Of a deadlock.
  // When each process was last seen to have waited long for a peer.
  std::map<uint64_t, absl::Time> last_kept_waiting_;
  // When each wait last had a call that some member was not known to have started.
  using WaitId = std::pair<uint64_t, uint64_t>;  // The process's, and the wait's own.
  std::map<WaitId, absl::Time> last_incomplete_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDINGS_LONG_WAITS_H_
