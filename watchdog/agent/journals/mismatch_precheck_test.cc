#include "watchdog/agent/journals/mismatch_precheck.h"

#include "gtest/gtest.h"

namespace rankwatch {
namespace {

class MismatchPrecheckTest : public testing::Test {
 protected:
  MismatchPrecheckTest() {
    for (const journal::MemberId member : {1, 2}) members_[member].set_communicator(7);
    members_[3].set_communicator(8);
  }

  bool Urgent(const journal::Call& call, journal::Type type = journal::Type::kCall) {
    return precheck_.IsUrgent({type, {reinterpret_cast<const char*>(&call), sizeof call}},
                              members_);
  }

  MismatchPrecheck precheck_;
  Decoder::Members members_;
};

TEST_F(MismatchPrecheckTest, CallsThatAgreeCanWaitWhateverTheirSites) {
  EXPECT_FALSE(Urgent({.sequence = 1, .key = 5, .site = 1, .member = 1}));
  EXPECT_FALSE(Urgent({.sequence = 2, .key = 6, .site = 1, .member = 1}));
  EXPECT_FALSE(Urgent({.sequence = 1, .key = 5, .site = 2, .member = 2}));
  EXPECT_FALSE(Urgent({.sequence = 1, .key = 9, .member = 3}));
}

TEST_F(MismatchPrecheckTest, AnotherKeyOrSizeAtOnePositionIsUrgent) {
  EXPECT_FALSE(Urgent({.sequence = 1, .count = 1, .key = 5, .member = 1}));
  EXPECT_TRUE(Urgent({.sequence = 1, .count = 1, .key = 6, .member = 2}));
  EXPECT_TRUE(Urgent({.sequence = 1, .count = 2, .key = 5, .member = 2}));
}

TEST_F(MismatchPrecheckTest, ASendIsNotComparedWithACollective) {
  EXPECT_FALSE(Urgent({.sequence = 1, .member = 1, .operation = proto::ALL_REDUCE}));
  EXPECT_FALSE(Urgent({.sequence = 1, .member = 2, .operation = proto::SEND}));
}

TEST_F(MismatchPrecheckTest, AJoinAndACallOfAnUnknownMemberAreUrgent) {
  EXPECT_TRUE(Urgent({.member = 1}, journal::Type::kJoin));
  EXPECT_TRUE(Urgent({.member = 4}));
}

TEST_F(MismatchPrecheckTest, ARunOfCallsHasPausedAMillisecondAfterItsLast) {
  EXPECT_FALSE(precheck_.HasPaused(9'000'000));
  Urgent({.time_ns = 10'000'000, .sequence = 1, .member = 1});
  Urgent({.time_ns = 10'800'000, .member = 1, .operation = proto::SEND});
  EXPECT_FALSE(precheck_.HasPaused(11'500'000));
  EXPECT_TRUE(precheck_.HasPaused(11'800'000));
  precheck_.NoticeRead();
  EXPECT_FALSE(precheck_.HasPaused(20'000'000));
}

}  // namespace
}  // namespace rankwatch
