#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "watchdog/agent/agent.h"

namespace rankwatch {
namespace {

// A coordinator that takes every batch, and never answers.
class SilentLink final : public Link {
  void Send(std::shared_ptr<const proto::AgentMessage>) override {}
  size_t queued() const override { return 0; }
  void Close() override {}
  std::vector<proto::Verdict> TakeVerdicts() override { return {}; }
  std::optional<absl::Status> ended() const override { return std::nullopt; }
};

class QuietObserver final : public Agent::Observer {
  void Watching(int, int) override {}
  void Found(const proto::Report&) override {}
  void Stopping(const proto::Report&) override {}
  void Trouble(const std::string&) override {}
};

TEST(Agent, GivesUpOnASilentCoordinatorAndKeepsTheCommandsStatus) {
  Command command;
  absl::StatusOr<Journals> journals = Journals::Listen(/*attempt=*/0);
  ASSERT_TRUE(journals.ok());
  ASSERT_TRUE(command.Start({"sh", "-c", "exit 3"}, {}).ok());
  uint64_t now_ns = 0;
  QuietObserver observer;
  Agent agent(
      {.clock = [&] { return now_ns += 1'000'000'000; }}, command, *journals,
      [](const Link::Wake&) { return std::make_unique<SilentLink>(); }, /*trace=*/nullptr,
      observer);
  EXPECT_THAT(agent.Run().unchecked(),
              testing::ElementsAre("the last calls, since the coordinator did not answer"));
  EXPECT_EQ(command.status(), 3);
}

}  // namespace
}  // namespace rankwatch
