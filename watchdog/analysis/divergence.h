#ifndef WATCHDOG_ANALYSIS_DIVERGENCE_H_
#define WATCHDOG_ANALYSIS_DIVERGENCE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/time/time.h"
#include "proto/events.pb.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/sequence_matcher.h"

namespace rankwatch {

// How long a finding waits for more ranks, which may change who is in the majority.
inline constexpr absl::Duration kSettleTime = absl::Seconds(2);

// The event that completed a proof.
struct Proof {
  uint64_t ordinal;  // Among all the job's events.
  uint64_t process;
  uint64_t event_time_ns;
  uint64_t batch_time_ns;
  absl::Time now;

  // When the event happened, on the clock of `now`.
  absl::Time when() const {
    const bool earlier = event_time_ns != 0 && event_time_ns < batch_time_ns;
    return now - absl::Nanoseconds(earlier ? batch_time_ns - event_time_ns : 0);
  }

  void Stamp(proto::Finding& finding) const {
    finding.set_id(ordinal);
    finding.set_proof_process(process);
    finding.set_witness(process);
    finding.set_proof_time_ns(event_time_ns);
    finding.set_detection_ms(batch_time_ns > event_time_ns ? (batch_time_ns - event_time_ns) / 1e6
                                                           : 0);
  }
};

// A position at which calls disagree, with what is needed to explain it. Ranks are the
// communicator's.
struct Divergence {
  std::shared_ptr<const Position> at;
  Positions before;
  Proof proof;
  bool certain;  // Otherwise only inferred keys differ, or the calls come after a capture.
  bool settled = false;
  int missing = 0;  // Until then, a rank that has not come.
  absl::btree_map<int, std::vector<proto::Note>> notes;
  // An empty collective that the rank made just before, where its peers' call is not empty.
  absl::btree_map<int, proto::Call> discarded;
};

// Ranks whose calls at a divergence agree with each other.
struct Side {
  const proto::Call* call;
  std::vector<int> ranks;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_DIVERGENCE_H_
