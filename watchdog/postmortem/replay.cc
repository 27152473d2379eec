#include "watchdog/postmortem/replay.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "watchdog/base/printable.h"
#include "watchdog/coordinator/job.h"
#include "watchdog/coordinator/job_clock.h"
#include "watchdog/postmortem/agent_trace.h"
#include "watchdog/postmortem/trace_timeline.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {
namespace {

using proto::Contact;

constexpr absl::Duration kHeartbeat = absl::Milliseconds(100), kCatchUpTime = absl::Seconds(1);

// The traces of agents that were killed together end within this time of each other.
constexpr uint64_t kTogetherNs = 2'500'000'000;

// Over thirty years, after which times would overflow.
constexpr uint64_t kMaxTimeNs = uint64_t{1} << 60;

struct Player final : Job::Listener {
  enum State {
    kNotStarted,
    kPlaying,
    kKilled,  // Its trace ends early, and so do all the others.
    kCutOff,  // Its trace ends before the others, which do not say that it went silent.
    kLost,
    kEnded,
  };

  explicit Player(AgentTrace& agent_trace) : agent_trace(agent_trace) {}
  void Send(proto::Verdict) override {}

  AgentTrace& agent_trace;
  State state = kNotStarted;
  bool said_last = false;
  std::set<uint64_t> processes;  // That have not exited.
  std::string host;
  uint32_t agents = 0;  // That were running when it last knew, less those that have ended since.
};

class Replayer {
 public:
  Replayer(std::deque<AgentTrace>& agent_traces, const proto::Hello& hello, Timeline* timeline)
      : players_(agent_traces.begin(), agent_traces.end()), job_(hello) {
    if (timeline != nullptr) timeline_.emplace(*timeline);
  }

  void Play(absl::FunctionRef<void()> on_batch) {
    // Batches of one time take turns, as all do in a trace that has no times.
    std::multimap<uint64_t, Player*> due;
    const auto schedule = [&](Player& player) {
      const AgentTrace::Item* item = player.agent_trace.Peek();
      if (item != nullptr) due.emplace(std::min(item->batch.job_time_ns(), kMaxTimeNs), &player);
      return item != nullptr;
    };
    job_.ExpectAgents(static_cast<int>(players_.size()));
    for (Player& player : players_) schedule(player);
    while (!due.empty()) {
      const auto next = due.extract(due.begin());
      Player& player = *next.mapped();
      PassTime(absl::FromUnixNanos(static_cast<int64_t>(next.key())));
      Take(player, *player.agent_trace.Peek());
      player.agent_trace.Pop();
      if (!schedule(player)) RunOut(player);
      on_batch();
    }
    if (timeline_) timeline_->Finish(static_cast<double>(absl::ToUnixNanos(now_)));
  }

  proto::Report Report() {
    const proto::StatusRequest request;
    const proto::JobStatus status = job_.Status(&request);
    proto::Report report = status.report();
    std::map<Player::State, std::set<std::string>> hosts;
    for (const Player& player : players_)
      hosts[player.state].insert(player.host.empty() ? "an agent" : player.host);
    const auto note = [&](Player::State state, std::string_view before, std::string_view after) {
      if (!hosts.contains(state)) return;
      const std::vector<std::string> names(hosts[state].begin(), hosts[state].end());
      report.add_unchecked(Printable(absl::StrCat(before, ListPhrase(names), after)));
    };
    note(Player::kKilled, "what followed the end of the trace of ",
         ", whose agent was killed or whose file is cut off");
    note(Player::kCutOff, "the later calls of ", ", whose trace ends before the others");
    if (hosts.contains(Player::kKilled)) *report.mutable_places() = status.whereabouts().places();
    if (most_agents_ > players_.size()) {
      report.add_unchecked(
          absl::StrCat("agents whose traces are missing: ", most_agents_ - players_.size()));
    }
    return report;
  }

 private:
  // Few empty batches are stored. They are sent ever less often in a long gap.
  void PassTime(absl::Time until) {
    for (const absl::Time from = beat_; until - beat_ >= kHeartbeat;) {
      beat_ = std::min(until, beat_ + std::max(kHeartbeat, (beat_ - from) / 100));
      now_ = std::max(now_, beat_);
      for (Player& player : players_) {
        if (player.state != Player::kNotStarted && player.state != Player::kEnded)
          job_.Add(player, {}, now_);
      }
    }
    now_ = std::max(now_, until);
  }

  // The live analysis looked at its waits at other moments, so it may have stopped the job just
  // before this one has come to the same verdict.
  void CatchUp() {
    if (std::exchange(caught_up_, true)) return;
    const auto fatal = [](const proto::Finding& finding) {
      return finding.severity() == proto::Finding::ERROR && finding.settled() &&
             !finding.resolved();
    };
    const proto::StatusRequest request;
    for (const absl::Time until = now_ + kCatchUpTime;
         now_ < until && absl::c_none_of(job_.Status(&request).report().findings(), fatal);) {
      PassTime(now_ + kHeartbeat);
    }
  }

  void Take(Player& player, const AgentTrace::Item& item) {
    const proto::Batch& batch = item.batch;
    if (player.state == Player::kNotStarted) {
      proto::Hello hello = player.agent_trace.hello().value_or(proto::Hello());
      hello.set_agent(++attached_);
      job_.Attach(player, hello, now_);
      player.state = Player::kPlaying;
    }
    if (item.after_gap) {
      Tell(player, [](proto::Event& event) { event.mutable_dropped(); });
      Tell(player, [](proto::Event& event) { event.mutable_waits(); });
    }
    for (const proto::Event& event : batch.events()) {
      if (event.has_ending() && event.ending().kind() == proto::Ending::STOPPED) CatchUp();
      if (event.has_started()) player.host = event.started().host();
      if (event.has_started() || event.has_join()) player.processes.insert(event.process());
      if (event.has_exited()) player.processes.erase(event.process());
    }
    if (batch.agents() != 0) CountAgents(player, std::min<uint32_t>(batch.agents(), INT32_MAX));
    if (job_.Add(player, batch, now_) && timeline_)
      timeline_->Add(batch, static_cast<double>(absl::ToUnixNanos(now_)));
    player.said_last |= batch.last();
  }

  // A trace that was cut off and an agent that died look alike, but for what the others were told.
  void CountAgents(Player& player, uint32_t running) {
    player.agents = running;
    if (running > most_agents_) job_.ExpectAgents(static_cast<int>(most_agents_ = running));
    std::erase_if(cut_off_, [&](Player* other) {
      if (running >= other->agents) return false;
      Tell(*other, [](proto::Event& event) { event.mutable_contact()->set_state(Contact::LOST); });
      other->state = Player::kLost;
      return true;
    });
  }

  void RunOut(Player& player) {
    if (player.said_last) {
      job_.Detach(player, now_);
      player.state = Player::kEnded;
      for (Player* other : cut_off_) other->agents -= other->agents > 0;
      return;
    }
    const uint64_t soon = absl::ToUnixNanos(now_) + kTogetherNs;
    const bool others_go_on = absl::c_any_of(
        players_, [&](const Player& other) { return other.agent_trace.GoesOn(soon); });
    player.state = others_go_on ? Player::kCutOff : Player::kKilled;
    if (!others_go_on) return;
    cut_off_.push_back(&player);
    Tell(player,
         [](proto::Event& event) { event.mutable_contact()->set_state(Contact::RELEASED); });
  }

  // Adds an event for each of the agent's processes.
  void Tell(Player& player, absl::FunctionRef<void(proto::Event&)> fill) {
    proto::Batch batch;
    for (const uint64_t process : player.processes) {
      proto::Event& event = *batch.add_events();
      event.set_process(process);
      fill(event);
    }
    job_.Add(player, batch, now_);
  }

  std::deque<Player> players_;
  Job job_;
  std::optional<TraceTimeline> timeline_;
  absl::Time now_ = JobClock::kStart, beat_ = now_;
  std::vector<Player*> cut_off_;
  size_t most_agents_ = 0;
  uint64_t attached_ = 0;  // Numbers the agents, since a trace's hello may be damaged.
  bool caught_up_ = false;
};

std::string NameOf(const proto::Hello& hello) {
  return hello.attempt() == 0 ? hello.job()
                              : absl::StrCat(hello.job(), " (restart ", hello.attempt(), ")");
}

absl::Status TwoJobs(std::string_view one, std::string_view other) {
  return absl::InvalidArgumentError(absl::StrCat("these are traces of two jobs, ", one, " and ",
                                                 other, ". Name the files of one job only"));
}

// Jobs may share a name. One job can have several ids, if its coordinator was replaced.
absl::Status CheckOneRun(const std::deque<AgentTrace>& agent_traces) {
  const AgentTrace& widest = *std::ranges::max_element(
      agent_traces, {}, [](const AgentTrace& agent_trace) { return agent_trace.runs().size(); });
  for (const AgentTrace& agent_trace : agent_traces) {
    if (!agent_trace.runs().empty() &&
        absl::c_find_first_of(agent_trace.runs(), widest.runs()) == agent_trace.runs().end()) {
      return TwoJobs(widest.path().string(), agent_trace.path().string());
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<proto::Report> Replay(const std::vector<std::filesystem::path>& traces,
                                     Timeline* timeline, const Progress& progress) {
  std::vector<std::string> unreadable;
  absl::StatusOr<std::deque<AgentTrace>> agent_traces = AgentTrace::Open(traces, unreadable);
  if (!agent_traces.ok()) return agent_traces.status();
  if (agent_traces->empty()) return absl::DataLossError("the traces hold nothing that can be read");
  std::optional<proto::Hello> hello;
  for (const AgentTrace& agent_trace : *agent_traces) {
    if (hello && agent_trace.hello() && NameOf(*hello) != NameOf(*agent_trace.hello())) {
      return TwoJobs(NameOf(*hello), NameOf(*agent_trace.hello()));
    }
    if (agent_trace.hello()) hello = agent_trace.hello();
  }
  // A copy of a trace is not another agent.
  std::set<uint64_t> agents;
  std::erase_if(*agent_traces, [&](const AgentTrace& agent_trace) {
    return agent_trace.hello() && agent_trace.hello()->agent() != 0 &&
           !agents.insert(agent_trace.hello()->agent()).second;
  });

  size_t total_bytes = 0, batches = 0;
  for (const std::filesystem::path& path : traces) {
    std::error_code error;
    const uintmax_t bytes = std::filesystem::file_size(path, error);
    if (!error) total_bytes += bytes;
  }
  const auto sum = [&](size_t (AgentTrace::*bytes)() const) {
    return absl::c_accumulate(*agent_traces, size_t{0},
                              [&](size_t so_far, const AgentTrace& agent_trace) {
                                return so_far + (agent_trace.*bytes)();
                              });
  };
  Replayer replayer(*agent_traces, hello.value_or(proto::Hello()), timeline);
  replayer.Play([&] {
    if (++batches % (64 * agent_traces->size()) == 0)
      progress("replaying traces", std::min(sum(&AgentTrace::bytes_read), total_bytes),
               total_bytes);
  });

  if (absl::Status status = CheckOneRun(*agent_traces); !status.ok()) return status;
  proto::Report report = replayer.Report();
  if (const size_t damaged = sum(&AgentTrace::damaged_bytes); damaged > 0) {
    report.add_unchecked(absl::StrCat("damaged bytes of trace: ", damaged));
  }
  if (!unreadable.empty())
    report.add_unchecked(Printable("files that are not traces: " + ListPhrase(unreadable)));
  if (absl::c_any_of(*agent_traces, std::mem_fn(&AgentTrace::starts_late))) {
    report.add_unchecked("the start of the job, which the trace no longer holds");
  }
  return report;
}

}  // namespace rankwatch
