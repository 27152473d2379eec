#ifndef WATCHDOG_ANALYSIS_FINDINGS_HANG_DETECTOR_H_
#define WATCHDOG_ANALYSIS_FINDINGS_HANG_DETECTOR_H_

#include <cstdint>
#include <set>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"

namespace rankwatch {

// Stacks that were asked for this much before a hang began still count for it, since a trace is
// replayed on a clock that is not quite the live one.
inline constexpr absl::Duration kStackAge = absl::Milliseconds(500);

// A detector of a job that is not moving though its ranks live.
class HangDetector : public Detector {
 public:
  using Detector::Detector;

 protected:
  // Adds the processes' stacks, and the severity that a hang of this length has.
  void Complete(proto::Finding& finding, std::set<uint64_t> processes, absl::Time began,
                absl::Duration length, absl::Time now);
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDINGS_HANG_DETECTOR_H_
