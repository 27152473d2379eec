#ifndef COLLECTIVES_RECORDER_QUICK_CLOCK_H_
#define COLLECTIVES_RECORDER_QUICK_CLOCK_H_

#include <cstdint>
#include <utility>

#include "collectives/recorder/session.h"

namespace rankwatch::recorder {

struct MachineTime {
  static uint64_t Ticks() { return __builtin_ia32_rdtsc(); }
  static uint64_t Ns() { return NowNs(); }
};

// NowNs() for one thread, at a third of its cost. It reads the system's clock about once a
// millisecond, and counts the processor's ticks in between. So a counter that jumps, or differs
// between cores, puts it off by about that millisecond at most. It never goes back.
template <typename Time = MachineTime>
class QuickClock {
 public:
  uint64_t Now() {
    const uint64_t ticks = Time::Ticks() - read_at_;
    const uint64_t now = ticks < trusted_ticks_ ? read_ns_ + (ticks * rate_ >> kRateBits) : Read();
    if (now > latest_ns_) latest_ns_ = now;
    return latest_ns_;
  }

 private:
  static constexpr int kRateBits = 32;
  static constexpr uint64_t kTrustedNs = 1'000'000;
  static constexpr uint64_t kLongestForRateNs = 1'000'000'000;
  static constexpr uint64_t kMaxTicksToRead = 4096;

  [[gnu::noinline]] uint64_t Read() {
    const uint64_t before = Time::Ticks(), ns = Time::Ns(), after = Time::Ticks();
    const uint64_t passed_ns = ns - read_ns_, passed_ticks = after - read_at_;
    trusted_ticks_ = 0;
    // A thread that was interrupted here does not know at which tick it read the clock.
    if (after - before > kMaxTicksToRead || passed_ns < kTrustedNs / 2) return ns;
    if (passed_ns <= kLongestForRateNs && passed_ticks > 0) {
      // A jump of the counter gives a rate that is unlike the one before it.
      const uint64_t last = std::exchange(rate_, (passed_ns << kRateBits) / passed_ticks);
      if (last > rate_ - rate_ / 64 && last < rate_ + rate_ / 64) {
        trusted_ticks_ = (kTrustedNs << kRateBits) / rate_;
      }
    }
    read_at_ = after;
    return read_ns_ = ns;
  }

  uint64_t read_at_ = 0;  // In ticks.
  uint64_t read_ns_ = 0;
  uint64_t rate_ = 0;  // Nanoseconds a tick, in fixed point.
  uint64_t trusted_ticks_ = 0;
  uint64_t latest_ns_ = 0;
};

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_QUICK_CLOCK_H_
