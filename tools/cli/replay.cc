#include "tools/cli/replay.h"

#include <algorithm>
#include <list>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/rank_runs.h"
#include "watchdog/coordinator/job.h"
#include "watchdog/coordinator/job_clock.h"
#include "watchdog/trace/reader.h"

namespace rankwatch::cli {
namespace {

constexpr absl::Duration kHeartbeat = absl::Milliseconds(100);

class Player final : public Job::Listener {
 public:
  explicit Player(trace::Reader reader) : reader_(std::move(reader)), next_(reader_.Next()) {}

  void Send(proto::Verdict) override {}

  const std::optional<proto::AgentMessage>& next() const { return next_; }
  void Advance() { next_ = reader_.Next(); }
  size_t damaged_bytes() const { return reader_.damaged_bytes(); }

  // Zero in a trace that has no times, whose batches then take turns while no time passes.
  uint64_t next_time_ns() const { return next_ ? next_->batch().job_time_ns() : 0; }

 private:
  trace::Reader reader_;
  std::optional<proto::AgentMessage> next_;
};

std::string NameOf(const proto::Hello& hello) {
  return hello.attempt() == 0 ? hello.job()
                              : absl::StrCat(hello.job(), " (restart ", hello.attempt(), ")");
}

}  // namespace

absl::StatusOr<proto::Report> Replay(const std::set<std::filesystem::path>& traces) {
  std::list<Player> players;
  std::optional<proto::Hello> hello;
  for (const std::filesystem::path& path : traces) {
    absl::StatusOr<trace::Reader> reader = trace::Reader::Open(path);
    if (!reader.ok()) return reader.status();
    const auto& first = players.emplace_back(*std::move(reader)).next();
    if (!first || !first->has_hello()) continue;
    if (hello && NameOf(*hello) != NameOf(first->hello())) {
      return absl::InvalidArgumentError(absl::StrCat(
          "these are traces of two jobs, ", NameOf(*hello), " and ", NameOf(first->hello())));
    }
    hello = first->hello();
  }
  if (std::ranges::none_of(players,
                           [](const Player& player) { return player.next().has_value(); })) {
    return absl::DataLossError("the traces hold nothing that can be read");
  }

  Job job(hello.value_or(proto::Hello()));
  absl::Time now = JobClock::kStart;
  for (Player& player : players) {
    job.Attach(player, player.next() ? player.next()->hello() : proto::Hello(), now);
  }
  proto::Report report;
  size_t damaged_bytes = 0;
  while (!players.empty()) {
    const auto player = std::ranges::min_element(players, {}, &Player::next_time_ns);
    // Empty batches are not stored. They are sent ever less often in a long gap.
    const absl::Time from = now, due = absl::FromUnixNanos(player->next_time_ns());
    while (now < due) {
      now = std::min(due, now + std::max(kHeartbeat, (now - from) / 100));
      if (now == due) break;
      for (Player& each : players) job.Add(each, proto::Batch(), now);
    }
    if (!player->next()) {
      report = job.Detach(*player, now).report();
      damaged_bytes += player->damaged_bytes();
      players.erase(player);
      continue;
    }
    if (player->next()->has_batch()) job.Add(*player, player->next()->batch(), now);
    player->Advance();
    players.splice(players.end(), players, player);
  }
  UnpackRanks(report);
  if (damaged_bytes > 0) {
    report.add_unchecked(absl::StrCat("damaged bytes of trace: ", damaged_bytes));
  }
  return report;
}

}  // namespace rankwatch::cli
