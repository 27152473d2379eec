#ifndef WATCHDOG_COORDINATOR_JOB_CLOCK_H_
#define WATCHDOG_COORDINATOR_JOB_CLOCK_H_

#include <algorithm>
#include <optional>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace rankwatch {

// A job's time, which passes only while some agent is heard from. A job that a scheduler suspends
// for an hour, or a coordinator that is frozen, wakes to waits that are hardly older. Thread-safe.
class JobClock {
 public:
  static constexpr absl::Time kStart = absl::FromUnixSeconds(3600);

  // A job that comes from an earlier coordinator goes on from its time there.
  explicit JobClock(absl::Time start) : now_(std::max(start, kStart)) {}

  absl::Time Advance(absl::Time real) {
    const absl::MutexLock lock(mutex_);
    now_ += std::clamp(real - last_.value_or(real), absl::ZeroDuration(), kMaxStep);
    last_ = real;
    return now_;
  }

 private:
  static constexpr absl::Duration kMaxStep = absl::Milliseconds(500);

  absl::Mutex mutex_;
  absl::Time now_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> last_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_JOB_CLOCK_H_
