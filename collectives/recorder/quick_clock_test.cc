#include "collectives/recorder/quick_clock.h"

#include <gtest/gtest.h>

#include <cstdint>
#include <random>

namespace rankwatch::recorder {
namespace {

constexpr uint64_t kMillisecond = 1'000'000;

// A processor with 2.5 ticks to the nanosecond.
struct SetTime {
  static inline uint64_t ns, jump, pause_in_read, reads;

  static uint64_t Ticks() { return ns * 5 / 2 + jump; }
  static uint64_t Ns() {
    ++reads;
    const uint64_t read = ns;
    ns += pause_in_read;
    return read;
  }
};

class QuickClockTest : public testing::Test {
 protected:
  void SetUp() override {
    SetTime::ns = 86'400'000 * kMillisecond;
    SetTime::jump = SetTime::pause_in_read = SetTime::reads = 0;
  }

  // Lets time pass, and returns how far off the clock then is.
  uint64_t ErrorAfter(uint64_t passed_ns) {
    const uint64_t right = SetTime::ns += passed_ns, now = clock_.Now();
    EXPECT_GE(now, latest_);
    latest_ = now;
    return now > right ? now - right : right - now;
  }

  QuickClock<SetTime> clock_;
  uint64_t latest_ = 0;
  std::mt19937_64 random_{1};
};

TEST_F(QuickClockTest, ReadsTheSystemOnceAMillisecond) {
  for (int i = 0; i < 2000; ++i) ErrorAfter(1000);
  SetTime::reads = 0;
  for (int i = 0; i < 100'000; ++i) ASSERT_LE(ErrorAfter(1000), 2);
  EXPECT_NEAR(SetTime::reads, 100, 1);
}

TEST_F(QuickClockTest, IsRightAfterPausesOfAnyLengthAndInterruptedReads) {
  for (int i = 0; i < 100'000; ++i) {
    SetTime::pause_in_read = random_() % 10 == 0 ? 4 * kMillisecond : 0;
    ASSERT_LE(ErrorAfter(random_() % (uint64_t{1} << random_() % 36)), 4);
  }
}

TEST_F(QuickClockTest, CounterThatJumpsCostsAMillisecondAtMost) {
  for (int i = 0; i < 100'000; ++i) {
    if (i % 100 == 0) SetTime::jump = random_() % (uint64_t{1} << random_() % 60);
    ASSERT_LE(ErrorAfter(random_() % 100'000), kMillisecond * 11 / 10);
  }
}

}  // namespace
}  // namespace rankwatch::recorder
