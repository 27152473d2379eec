#ifndef WATCHDOG_COORDINATOR_LAG_H_
#define WATCHDOG_COORDINATOR_LAG_H_

#include <algorithm>

#include "absl/time/time.h"

namespace rankwatch {

// How late a job's batches are when the coordinator gets to them.
class Lag {
 public:
  // A negative lag shows that the coordinator has not been running, so its clock is behind.
  void Add(absl::Duration lag, int agents, absl::Time now) {
    typical_ += (std::clamp(lag, absl::ZeroDuration(), kMaxTypical) - typical_) / (2 * agents);
    lag = absl::AbsDuration(lag) < kUsual ? absl::ZeroDuration()
                                          : std::min(absl::AbsDuration(lag), kMaxWorst);
    if (lag < worst_ && now < worst_until_) return;
    worst_ = lag;
    worst_until_ = now + 2 * lag;
  }

  absl::Duration typical() const { return typical_; }

  // Of late. Any agent's batches may be waiting this long to be read, which is no fault of its
  // ranks.
  absl::Duration worst() const { return worst_; }

 private:
  static constexpr absl::Duration kUsual = absl::Milliseconds(500);
  static constexpr absl::Duration kMaxTypical = absl::Seconds(2), kMaxWorst = absl::Seconds(30);

  absl::Duration typical_, worst_;
  absl::Time worst_until_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_LAG_H_
