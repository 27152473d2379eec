#include "watchdog/agent/journals/mismatch_precheck.h"

#include "gtest/gtest.h"

namespace rankwatch {
namespace {

class ScoutTest : public testing::Test {
 protected:
  ScoutTest() {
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

TEST_F(ScoutTest, CallsThatAgreeCanWaitWhateverTheirSites) {
  EXPECT_FALSE(Urgent({.sequence = 1, .key = 5, .site = 1, .member = 1}));
  EXPECT_FALSE(Urgent({.sequence = 2, .key = 6, .site = 1, .member = 1}));
  EXPECT_FALSE(Urgent({.sequence = 1, .key = 5, .site = 2, .member = 2}));
  EXPECT_FALSE(Urgent({.sequence = 1, .key = 9, .member = 3}));
}

TEST_F(ScoutTest, AnotherKeyOrSizeAtOnePositionIsUrgent) {
  EXPECT_FALSE(Urgent({.sequence = 1, .count = 1, .key = 5, .member = 1}));
  EXPECT_TRUE(Urgent({.sequence = 1, .count = 1, .key = 6, .member = 2}));
  EXPECT_TRUE(Urgent({.sequence = 1, .count = 2, .key = 5, .member = 2}));
}

TEST_F(ScoutTest, ASendIsNotComparedWithACollective) {
  EXPECT_FALSE(Urgent({.sequence = 1, .member = 1, .operation = proto::ALL_REDUCE}));
  EXPECT_FALSE(Urgent({.sequence = 1, .member = 2, .operation = proto::SEND}));
}

TEST_F(ScoutTest, AJoinAndACallOfAnUnknownMemberAreUrgent) {
  EXPECT_TRUE(Urgent({.member = 1}, journal::Type::kJoin));
  EXPECT_TRUE(Urgent({.member = 4}));
}

}  // namespace
}  // namespace rankwatch
