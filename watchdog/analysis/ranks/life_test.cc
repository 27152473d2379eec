#include "watchdog/analysis/ranks/life.h"

#include <gtest/gtest.h>

namespace rankwatch {
namespace {

// Returns the id of the wait that counts as failed, when a second call fails `later` than the
// first.
uint64_t FailedAfter(absl::Duration later) {
  const absl::Time start = absl::FromUnixSeconds(1000), timeout = start + absl::Seconds(80);
  proto::Waits waits;
  waits.add_waits()->set_id(1);
  proto::Wait next;
  next.set_id(2);

  Life life;
  life.Add(waits, start);
  life.Add(waits.waits(0), timeout);
  life.Progress(timeout + later);
  EXPECT_FALSE(life.failed_wait.has_value());
  life.Add(next, timeout + later);
  return life.failed_wait.value().wait.id();
}

TEST(LifeTest, CallThatFailsRightAfterATimeoutDoesNotTakeItsPlace) {
  EXPECT_EQ(FailedAfter(absl::Milliseconds(5)), 1);
  EXPECT_EQ(FailedAfter(absl::Minutes(1)), 2);
}

}  // namespace
}  // namespace rankwatch
