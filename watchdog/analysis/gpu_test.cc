// What the analysis makes of calls that return at once and run on a GPU.

#include <csignal>
#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "watchdog/analysis/fake_job.h"

namespace rankwatch {
namespace {

using proto::Finding;
using testing::ElementsAre;
using testing::IsEmpty;

MATCHER_P3(IsFinding, kind, severity, culprit, "") {
  return arg.kind() == kind && arg.severity() == severity && arg.culprits_size() == 1 &&
         arg.culprits(0) == culprit;
}

TEST(UnmetCall, IsAStallThatTheTimeoutEnds) {
  FakeJob job(3, {.timeout = absl::Minutes(1)});
  job.All().UseGpu().AllReduce();
  job.Only({0, 2}).AllReduce().AllReduce();
  job.Run(absl::Seconds(31));
  EXPECT_THAT(job.Findings(), ElementsAre(IsFinding(Finding::STALL, Finding::WARNING, 1)));
  job.Run(absl::Seconds(31));
  EXPECT_THAT(job.Findings(), ElementsAre(IsFinding(Finding::STALL, Finding::ERROR, 1)));
}

TEST(UnmetCall, IsNoWaitWhileItsCallerMovesOn) {
  FakeJob job(2);
  job.All().UseGpu();
  for (int i = 0; i < 10; ++i) {
    job.Rank(0).Call(Sig(proto::BROADCAST));
    job.Run(absl::Seconds(10));
  }
  EXPECT_THAT(job.Findings(), IsEmpty());
}

TEST(UnmetCall, MakesAnAbortedRankAVictim) {
  FakeJob job(2);
  job.All().UseGpu().AllReduce();
  job.Rank(0).AllReduce();
  job.Run(absl::Seconds(15));
  job.Rank(0).Send(KilledBy(SIGABRT));
  job.Rank(1).Send(KilledBy(SIGTERM));
  job.Run(absl::Seconds(1));
  EXPECT_THAT(job.Findings(), ElementsAre(IsFinding(Finding::STALL, Finding::ERROR, 1)));
}

TEST(UnmetCall, LeavesTheVictimAVictimWhenTheAbsentRankOutlivesItsLauncher) {
  FakeJob job(2);
  job.All().UseGpu().AllReduce();
  job.Rank(0).AllReduce();
  job.Run(absl::Seconds(15));
  job.Rank(0).Send(KilledBy(SIGABRT));
  job.Run(absl::Milliseconds(100));
  proto::Event released;
  released.mutable_contact()->set_state(proto::Contact::RELEASED);
  job.Rank(1).Send(released);
  job.Run(absl::Seconds(1));
  EXPECT_THAT(job.Findings(), ElementsAre(IsFinding(Finding::STALL, Finding::ERROR, 1)));
}

TEST(UnmetCall, OutranksACallThatTheAbortLetsThrough) {
  FakeJob job(2);
  job.All().UseGpu().AllReduce();
  job.Rank(0).AllReduce();
  job.Run(absl::Seconds(15));
  job.Rank(0).AllReduce().Block().Send(KilledBy(SIGABRT));
  job.Rank(1).Send(KilledBy(SIGTERM));
  job.Run(absl::Seconds(1));
  ASSERT_THAT(job.Findings(), ElementsAre(IsFinding(Finding::STALL, Finding::ERROR, 1)));
  EXPECT_NEAR(job.Findings()[0].seconds(), 15, 0.2);
  EXPECT_EQ(job.Findings()[0].waits_size(), 1);
}

TEST(HeldGate, WaitsForAPeerThatTheJobWaitsForToo) {
  FakeJob job(2);
  job.All().UseGpu();
  job.Rank(0).AllReduce();
  job.Await(1);
  job.Run(absl::Minutes(9));
  EXPECT_EQ(job.Verified(), 0);
}

TEST(HeldGate, OpensForAPeerThatWaitsForTheCaller) {
  FakeJob job(2);
  job.All().UseGpu();
  job.Rank(0).AllReduce();
  job.Rank(1).Call(Sig(proto::RECV, 1, proto::F32, 0));
  job.Await(1);
  job.Run(absl::Seconds(19));
  EXPECT_EQ(job.Verified(), 0);
  job.Run(absl::Seconds(2));
  EXPECT_EQ(job.Verified(), 1);
  job.Rank(1).AllReduce(/*count=*/2);
  EXPECT_EQ(job.Findings().at(0).kind(), Finding::SIZE_MISMATCH);
}

TEST(HeldGate, DoesNotWaitForACallThatMayBeLost) {
  FakeJob job(2);
  proto::Event dropped;
  dropped.mutable_dropped()->set_records(1);
  job.Rank(0).AllReduce();
  job.Rank(1).LoseRecords(1).Send(dropped);
  EXPECT_EQ(job.Verified(), 1);
  job.All().AllReduce();
  job.Rank(0).AllReduce();
  EXPECT_EQ(job.Verified(), 2);
}

TEST(Capture, LeavesEarlierCallsAsProof) {
  FakeJob job(3);
  job.Only({0, 1}).AllReduce().AfterCapture().AllReduce();
  job.Rank(2).AllReduce(/*count=*/2);
  EXPECT_THAT(job.Findings(), ElementsAre(IsFinding(Finding::SIZE_MISMATCH, Finding::ERROR, 2)));
}

// Every rank runs the same calls, and each replays some that it has captured.
TEST(Capture, NoPatternOfReplaysIsAnErrorOrHoldsAGate) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 100; ++trial) {
    FakeJob job(3, {.timeout = absl::Seconds(2)});
    job.All().UseGpu();
    bool captured[3] = {};
    uint64_t recorded[3] = {};
    for (int call = 0; call < 20; ++call) {
      for (int rank = 0; rank < 3; ++rank) {
        if (captured[rank] && random() % 2 == 0) continue;
        captured[rank] |= random() % 8 == 0;
        FakeJob::Ranks one = job.Rank(rank);
        (captured[rank] ? one.AfterCapture() : one).AllReduce(1 + call % 3);
        ++recorded[rank];
      }
    }
    job.Run(absl::Seconds(3));
    for (const Finding& finding : job.Findings()) {
      ASSERT_EQ(finding.severity(), Finding::WARNING) << trial;
    }
    ASSERT_EQ(job.Verified(), *std::ranges::max_element(recorded)) << trial;
  }
}

}  // namespace
}  // namespace rankwatch
