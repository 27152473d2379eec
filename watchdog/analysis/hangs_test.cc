#include <algorithm>
#include <csignal>
#include <random>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "watchdog/analysis/fake_job.h"
#include "watchdog/analysis/finding_matchers.h"

namespace rankwatch {
namespace {

using absl::Hours;
using absl::Seconds;
using proto::Finding;
using testing::IsEmpty;
using testing::Property;

constexpr uint64_t kOther = 200;

auto Is(Finding::Kind kind) { return Property(&Finding::kind, kind); }
auto Resolved() { return Property(&Finding::resolved, true); }

void WaitInOppositeOrders(FakeJob& job) {
  job.All().Join(kOther);
  job.Rank(0).AllReduce().Block();
  job.Rank(1).On(kOther).AllReduce().Block();
}

TEST(Stall, AnHourOnOneRankIsOneWarningThatIsResolved) {
  FakeJob job(3);
  job.Only({1, 2}).AllReduce().Block();
  job.Run(Seconds(29));
  EXPECT_THAT(job.Findings(), IsEmpty());
  job.Run(Hours(1));
  job.Rank(0).AllReduce();
  job.All().Unblock();
  job.Run(Seconds(1));
  EXPECT_THAT(job.Findings(), OneFinding(Is(Finding::STALL), IsWarning(), Blames(0), Resolved()));
  EXPECT_NEAR(job.Findings()[0].seconds(), 3629, 1);
}

TEST(Stall, ARepeatIsCounted) {
  FakeJob job(2);
  for (int epoch = 0; epoch < 5; ++epoch) {
    job.Rank(1).AllReduce().Block();
    job.Run(Seconds(40));
    job.Rank(0).AllReduce();
    job.Rank(1).Unblock();
    job.Run(Seconds(20));
  }
  EXPECT_THAT(job.Findings(), OneFinding(Blames(0), Property(&Finding::occurrences, 5)));
}

TEST(Stall, TheBlameDoesNotMoveDownTheChainAsItClears) {
  FakeJob job(3);
  job.Only({0, 1}).Join(kOther);
  job.Only({1, 2}).Join(kOther + 1);
  job.Rank(0).On(kOther).AllReduce().Block();
  job.Rank(1).On(kOther + 1).AllReduce().Block();
  job.Run(Seconds(40));
  job.Rank(2).On(kOther + 1).AllReduce();
  job.Rank(1).Unblock();
  job.Run(Seconds(2));
  EXPECT_THAT(job.Findings(), OneFinding(Blames(2)));
}

TEST(Stall, ARankWhoseRecordsWereLostIsNotAbsent) {
  FakeJob job(2, {.timeout = Seconds(40)});
  proto::Event dropped;
  dropped.mutable_dropped()->set_records(1);
  job.Rank(1).Send(dropped);
  job.Rank(0).AllReduce().Block();
  job.Run(Seconds(60));
  EXPECT_THAT(job.Findings(), IsEmpty());
}

TEST(StuckCollective, CountsFromTheLastArrival) {
  FakeJob job(2);
  job.Rank(0).AllReduce().Block();
  job.Run(Seconds(25));
  job.Rank(1).AllReduce().Block();
  job.Run(Seconds(25));
  EXPECT_THAT(job.Findings(), IsEmpty());
  job.Run(Seconds(10));
  EXPECT_THAT(job.Findings(), OneFinding(Is(Finding::STUCK_COLLECTIVE), Blames()));
}

TEST(Deadlock, NeedsASecond) {
  FakeJob job(2);
  WaitInOppositeOrders(job);
  job.Run(Seconds(0.9));
  EXPECT_THAT(job.Findings(), IsEmpty());
  job.Run(Seconds(0.3));
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::DEADLOCK), Blames(0, 1)));
}

TEST(Deadlock, IsOnlyAStallWithoutStacks) {
  FakeJob job(2);
  WaitInOppositeOrders(job);
  job.Run(Seconds(100), /*answering=*/false);
  EXPECT_THAT(job.Findings(),
              OneFinding(Is(Finding::STALL), IsWarning(), Property(&Finding::cycle, true)));
}

TEST(RankExited, StopsTheJobOnlyOncePeersHaveWaited) {
  FakeJob job(2);
  job.Rank(1).Send(KilledBy(SIGKILL));
  job.Run(Seconds(60));
  EXPECT_THAT(job.Findings(), OneFinding(Blames(1), Property(&Finding::leaves_job_running, true)));
  job.Rank(0).AllReduce().Block();
  job.Run(Seconds(6));
  EXPECT_THAT(job.Findings(), OneFinding(Blames(1), Property(&Finding::leaves_job_running, false)));
}

TEST(RankExited, GivesTheDeadRanksStepWhetherOrNotAPeerWaits) {
  FakeJob job(2);
  proto::Event step;
  step.mutable_mark()->set_kind(proto::Mark::STEP);
  step.mutable_mark()->set_step(3);
  job.Rank(1).Send(step).Send(KilledBy(SIGABRT));
  job.Run(Seconds(1));
  EXPECT_THAT(job.Findings(), OneFinding(Blames(1), Property(&Finding::step, 3)));
  job.Rank(0).AllReduce().Block();
  job.Run(Seconds(6));
  EXPECT_THAT(job.Findings(), OneFinding(Property(&Finding::leaves_job_running, false),
                                         Property(&Finding::step, 3)));
}

TEST(RankExited, RanksThatAreAllTerminatedAreNoFinding) {
  FakeJob job(3);
  job.Rank(0).AllReduce().Block();
  job.All().Send(KilledBy(SIGTERM));
  job.Run(Seconds(10));
  EXPECT_THAT(job.Findings(), IsEmpty());
}

TEST(RankExited, IsListedUnderTheMismatchThatCausedIt) {
  FakeJob job(3);
  job.Only({0, 2}).AllReduce(1);
  job.Rank(1).AllReduce(2);
  job.Rank(0).Send(KilledBy(SIGABRT));
  job.Run(Seconds(10));
  EXPECT_THAT(job.Findings(), OneFinding(IsError(Finding::SIZE_MISMATCH), Blames(1),
                                         Property(&Finding::exits_size, 1)));
}

TEST(Straggler, EqualRanksThatPauseAtRandomMakeNone) {
  for (int seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    const int ranks = 2 + seed % 5;
    const uint64_t step_ms = 5 + random() % 500;
    FakeJob job(ranks);
    for (int step = 0; step < 100; ++step) {
      std::vector<uint64_t> busy_ms(ranks);
      for (uint64_t& ms : busy_ms)
        ms = step_ms + random() % (step_ms / 5) + (random() % 20 == 0 ? 3000 : 0);
      for (int rank = 0; rank < ranks; ++rank) {
        proto::Event event;
        event.mutable_mark()->set_kind(proto::Mark::STEP);
        event.mutable_mark()->set_compute_ns(busy_ms[rank] * 1'000'000);
        event.mutable_mark()->set_waiting_ns((std::ranges::max(busy_ms) - busy_ms[rank]) *
                                             1'000'000);
        job.Rank(rank).Send(event);
      }
      job.Run(Seconds(0.1));
    }
    EXPECT_THAT(job.Findings(), IsEmpty()) << "seed " << seed;
  }
}

TEST(Straggler, OneSlowStepMakesNone) {
  FakeJob job(2);
  const auto step = [&](int rank, uint64_t compute_ms, uint64_t waiting_ms) {
    proto::Event event;
    event.mutable_mark()->set_kind(proto::Mark::STEP);
    event.mutable_mark()->set_compute_ns(compute_ms * 1'000'000);
    event.mutable_mark()->set_waiting_ns(waiting_ms * 1'000'000);
    job.Rank(rank).Send(event);
  };
  const auto steps = [&](int count, uint64_t excess_ms) {
    for (int i = 0; i < count; ++i) {
      step(0, 100, excess_ms);
      step(1, 100 + excess_ms, 0);
      job.Run(Seconds(0.1));
    }
  };
  steps(20, 0);
  steps(1, 20'000);
  steps(20, 10);
  EXPECT_THAT(job.Findings(), IsEmpty());
  steps(20, 60);
  EXPECT_THAT(job.Findings(), OneFinding(Is(Finding::STRAGGLER), Blames(1)));
}

}  // namespace
}  // namespace rankwatch
