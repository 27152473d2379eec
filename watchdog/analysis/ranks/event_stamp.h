#ifndef WATCHDOG_ANALYSIS_RANKS_EVENT_STAMP_H_
#define WATCHDOG_ANALYSIS_RANKS_EVENT_STAMP_H_

#include <cstdint>

#include "absl/time/time.h"
#include "proto/report.pb.h"

namespace rankwatch {

// How long a finding waits for more ranks, which may change who is in the majority.
inline constexpr absl::Duration kSettleTime = absl::Seconds(2);

// Where an event came from, and when.
struct EventStamp {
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

  // Makes it the event that completed the finding's proof.
  void SetAsProof(proto::Finding& finding) const {
    finding.set_id(ordinal);
    finding.set_proof_process(process);
    finding.set_witness(process);
    finding.set_proof_time_ns(event_time_ns);
    finding.set_detection_ms(batch_time_ns > event_time_ns ? (batch_time_ns - event_time_ns) / 1e6
                                                           : 0);
  }
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_RANKS_EVENT_STAMP_H_
