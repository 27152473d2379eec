#include "collectives/recorder/gate.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <future>
#include <memory>
#include <thread>

#include "collectives/journal/channel.h"
#include "collectives/journal/reader.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/tickets.h"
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

TEST_F(GateTest, StaysOpenOnlyWhileTheAgentIsSilent) {
  AllReduce();
  EXPECT_FALSE(PassGate(*session_, /*timeout_ns=*/1000));
  EXPECT_FALSE(PassGate(*session_, kForeverNs));

  ++memory_.header.agent_beats;
  for (char byte = 0; recv(bell_, &byte, 1, MSG_DONTWAIT) >= 0;) {
  }
  std::future<bool> passed = Hold();
  agent_->SetVerified(member_, 2);
  agent_->WakeGate();
  EXPECT_TRUE(passed.get());
}

TEST_F(GateTest, NeverGivesUpOnAnAgentThatBeats) {
  VerdictWait wait(*session_, /*timeout_ns=*/1000);
  for (int turn = 0; turn < 100; ++turn) {
    ++memory_.header.agent_beats;
    ASSERT_TRUE(wait.Sleep(memory_.header.gate_epoch, /*news=*/false));
  }
  EXPECT_FALSE(wait.Sleep(memory_.header.gate_epoch, /*news=*/false));
}

TEST_F(GateTest, TicketsAreServedEachByItsOwnMarks) {
  const auto tickets = std::make_unique<Tickets>();
  EXPECT_FALSE(tickets->Issue(*session_, /*update=*/true));
  AllReduce();
  const Tickets::Ticket first = tickets->Issue(*session_, /*update=*/true).value();
  AllReduce();
  const Tickets::Ticket second = tickets->Issue(*session_, /*update=*/true).value();
  const auto served = [&](Tickets::Ticket ticket) {
    return tickets->word(ticket.index) == ticket.value;
  };
  auto serving = std::async(std::launch::async, [&] { tickets->Serve(*session_, kForeverNs); });

  while (agent_->Awaited(member_) != 1) std::this_thread::yield();
  EXPECT_FALSE(served(first));
  agent_->SetVerified(member_, 1);
  agent_->WakeGate();
  while (agent_->Awaited(member_) != 2) std::this_thread::yield();
  EXPECT_TRUE(served(first));
  EXPECT_FALSE(served(second));

  close(std::exchange(bell_, -1));
  tickets->AwaitIssued();
  EXPECT_TRUE(served(second));
  serving.wait();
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
