// One launch that holds several jobs.

#include <csignal>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "watchdog/analysis/fake_job.h"
#include "watchdog/analysis/finding_matchers.h"

namespace rankwatch {
namespace {

using proto::Finding;
using testing::AllOf;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr uint64_t kFirst = 1, kSecond = 2;

proto::Event Killed() {
  proto::Event event;
  event.mutable_exited()->set_signal(SIGKILL);
  return event;
}

class Sweep : public testing::Test {
 protected:
  Sweep() {
    job_.Only({0, 1}).Join(kFirst).AllReduce();
    job_.Only({2, 3}).Join(kSecond).AllReduce();
  }

  FakeJob job_{4, {}, /*joined=*/false};
};

TEST(ConnectedProcesses, FamiliesGrowThroughSharedMembersAndWaitForAbsentOnes) {
  ConnectedProcesses connected;
  connected.Join(1, kFirst, 2);
  EXPECT_TRUE(connected.Together(1, 9));
  connected.Join(2, kFirst, 2);
  connected.Join(3, kSecond, 2);
  EXPECT_FALSE(connected.Together(1, 9));
  EXPECT_FALSE(connected.Together(1, 3));
  connected.Join(2, kSecond, 2);
  EXPECT_TRUE(connected.Together(1, 3));
  EXPECT_FALSE(connected.forming());
}

TEST_F(Sweep, MismatchInOneJobLeavesTheOtherWatched) {
  job_.Rank(0).On(kFirst).AllReduce(1).Block();
  job_.Rank(1).On(kFirst).AllReduce(2).Block();
  job_.Rank(2).On(kSecond).AllReduce().Block();
  job_.Run(absl::Seconds(31));
  EXPECT_THAT(job_.Findings(),
              ElementsAre(IsError(Finding::SIZE_MISMATCH), AllOf(IsWarning(), Blames(1))));
}

TEST_F(Sweep, RankThatDiedInOneJobIsNotBlamedForAHangInTheOther) {
  job_.Rank(0).Send(Killed());
  job_.Run(absl::Seconds(1));
  job_.Rank(3).Send(Killed());
  job_.Rank(2).On(kSecond).AllReduce().Block();
  job_.Run(absl::Seconds(6));
  ASSERT_THAT(job_.Findings(), ElementsAre(Blames(0), Blames(1)));
  EXPECT_TRUE(job_.Findings()[0].leaves_job_running());
  EXPECT_FALSE(job_.Findings()[1].leaves_job_running());
}

TEST_F(Sweep, StoppedRanksGetNoBlameAndOthersStillDo) {
  proto::Event stopped;
  stopped.mutable_ending()->set_kind(proto::Ending::STOPPED);
  job_.Rank(0).Send(stopped);
  job_.Only({0, 1}).Send(Killed());
  job_.Run(absl::Seconds(1));
  EXPECT_THAT(job_.Findings(), IsEmpty());
  job_.Rank(3).Send(Killed());
  job_.Run(absl::Seconds(1));
  EXPECT_THAT(job_.Findings(), ElementsAre(AllOf(IsError(Finding::RANK_EXITED), Blames(1))));
}

}  // namespace
}  // namespace rankwatch
