#include "collectives/recorder/gate.h"

#include <poll.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <memory>

#include "collectives/journal/channel.h"
#include "collectives/journal/reader.h"
#include "collectives/recorder/recorder.h"
#include "gtest/gtest.h"

namespace rankwatch::recorder {
namespace {

// A gate that wrongly waits this long fails the test by its time limit.
constexpr int64_t kForeverNs = 3600'000'000'000;

class GateTest : public testing::Test {
 protected:
  GateTest() {
    std::snprintf(session_->settings.agent, sizeof session_->settings.agent, "gate-test-%d-%lu",
                  getpid(), NowNs());
    session_->settings.check = Settings::Check::kStep;
    session_->journal = journal::Writer(&memory_, sizeof memory_.ring);
    agent_ = journal::Reader::Open(&memory_, sizeof memory_);
    bell_ = journal::ListenForBell(session_->settings.agent);
    member_ = Join(*session_, /*communicator=*/1, /*rank=*/0, /*size=*/2, /*local_rank=*/0);
  }
  ~GateTest() override {
    close(bell_);
    for (const Member& member : session_->members) std::free(member.transfers);
  }

  void AllReduce() {
    Call call = {.member = member_, .operation = kAllReduce};
    Await(*session_, member_, RecordCall(*session_, call));
  }

  // Returns once a thread has made a call and is held at the gate.
  std::future<bool> Hold() {
    auto passed = std::async(std::launch::async, [&] {
      AllReduce();
      return PassGate(*session_, kForeverNs);
    });
    pollfd bell = {bell_, POLLIN};
    EXPECT_EQ(poll(&bell, 1, -1), 1);
    return passed;
  }

  struct {
    journal::Header header;
    char ring[4096];
  } memory_{};
  std::unique_ptr<Session> session_ = std::make_unique<Session>();
  std::optional<journal::Reader> agent_;
  int bell_;
  MemberId member_;
};

TEST_F(GateTest, CostsNothingWithNoNewCall) {
  EXPECT_TRUE(PassGate(*session_, kForeverNs));
  pollfd bell = {bell_, POLLIN};
  EXPECT_EQ(poll(&bell, 1, 0), 0);
}

TEST_F(GateTest, HoldsUntilVerified) {
  std::future<bool> passed = Hold();
  agent_->SetVerified(member_, 1);
  agent_->WakeGate();
  EXPECT_TRUE(passed.get());
}

TEST_F(GateTest, OpensWhenTheAgentDies) {
  std::future<bool> passed = Hold();
  close(std::exchange(bell_, -1));
  EXPECT_FALSE(passed.get());
}

TEST_F(GateTest, OpensWhenNobodyIsChecking) {
  AllReduce();
  agent_->SetGateState(journal::GateState::kOpen);
  EXPECT_FALSE(PassGate(*session_, kForeverNs));
}

TEST_F(GateTest, PausesForLongerAfterEachTimeout) {
  AllReduce();
  EXPECT_FALSE(PassGate(*session_, /*timeout_ns=*/1000));
  session_->gate_paused_until_ns = 0;
  const uint64_t before_ns = NowNs();
  EXPECT_FALSE(PassGate(*session_, /*timeout_ns=*/1'000'000));
  EXPECT_GE(session_->gate_paused_until_ns, before_ns + 13'000'000);

  session_->gate_paused_until_ns = NowNs() + kForeverNs;
  EXPECT_FALSE(PassGate(*session_, kForeverNs));
  EXPECT_EQ(session_->gate_timeouts, 2);
}

TEST_F(GateTest, ClosedGateHoldsEvenAVerifiedRank) {
  agent_->SetVerified(member_, 1);
  agent_->SetGateState(journal::GateState::kClosed);
  std::future<bool> passed = Hold();
  close(std::exchange(bell_, -1));
  EXPECT_FALSE(passed.get());
}

TEST_F(GateTest, DoesNotWaitForACallThatWasDropped) {
  for (Call call = {.member = member_, .operation = kAllReduce}; RecordCall(*session_, call) != 0;
       call.sequence = 0) {
  }
  AllReduce();
  EXPECT_TRUE(PassGate(*session_, kForeverNs));
}

TEST_F(GateTest, DoesNotWaitForAnotherThreadsCall) {
  std::async(std::launch::async, [&] { AllReduce(); }).get();
  EXPECT_TRUE(PassGate(*session_, kForeverNs));
}

}  // namespace
}  // namespace rankwatch::recorder
