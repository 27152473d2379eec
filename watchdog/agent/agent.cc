#include "watchdog/agent/agent.h"

#include <poll.h>

#include <algorithm>
#include <iterator>
#include <memory>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "proto/silence.h"
#include "watchdog/agent/merge.h"
#include "watchdog/agent/sites.h"

namespace rankwatch {
namespace {

using journal::GateState;
using proto::Finding;

// How often the journals are looked at for something urgent, how often they are read regardless,
// and how often a batch is sent with nothing in it. A gate that rings does not wait for these.
struct Tempo {
  absl::Duration look, read, heartbeat;
};
constexpr Tempo kBusy = {absl::Milliseconds(5), absl::Milliseconds(40), absl::Milliseconds(100)};
constexpr Tempo kIdle = {absl::Milliseconds(25), absl::Milliseconds(100), absl::Milliseconds(200)};

// A job is idle after this long with no event, which is time enough to prove a deadlock.
constexpr absl::Duration kBusyTime = absl::Milliseconds(1500);

const Tempo& TempoAfter(absl::Duration silence) { return silence < kBusyTime ? kBusy : kIdle; }

// A trace of a job that was killed shows by these how long it hung.
constexpr absl::Duration kStoredHeartbeat = absl::Milliseconds(500);

// Gates stay open while a batch has gone unanswered for this long.
constexpr absl::Duration kLagLimit = absl::Seconds(2);

// How long other agents get to end too, so that the job's last calls are compared.
constexpr absl::Duration kPeersEndTime = absl::Seconds(2);

// How long ranks that have not been seen are waited for, before saying how many have.
constexpr absl::Duration kAnnounceTime = absl::Seconds(5);

// The coordinator normally settles a finding, and gives its last verdict, well within these.
constexpr absl::Duration kSettleLimit = absl::Seconds(4);
constexpr absl::Duration kLastVerdictLimit = absl::Seconds(5);

constexpr size_t kBatchBytes = size_t{1} << 20;

absl::Time Now() { return absl::FromUnixNanos(MonotonicNs()); }

}  // namespace

Agent::Agent(Options options, Command& command, Journals& journals, Dial dial, trace::Writer* trace,
             Observer& observer)
    : options_(std::move(options)),
      command_(command),
      journals_(journals),
      uplink_(std::move(dial), Greeting()),
      trace_(trace),
      observer_(observer),
      stack_taker_({options_.py_spy, /*may_signal=*/!options_.stop_on.empty()}),
      known_([&journals](uint64_t process) { return journals.Owns(process); }) {}

proto::Report Agent::Run() {
  StoreGreeting();
  TakeVerdicts(Now());
  while (!command_.status() && !journals_.restarted() && !unkillable_) {
    Turn();
    const absl::Time now = Now();
    if (now >= announce_at_) AnnounceRanks();
    if (const Finding* fatal = Fatal()) {
      stop_at_ = std::min(stop_at_, now + kSettleLimit);
      if (fatal->settled() || now >= stop_at_) Stop(*fatal);
      continue;
    }
    stop_at_ = absl::InfiniteFuture();
    if (now >= tell_at_ && known_.TakeNews() &&
        std::ranges::any_of(report_.findings(), &Finding::settled)) {
      AnnounceRanks();
      ResolveSites();
      observer_.Found(Completed());
    }
  }
  Finish();
  return Completed();
}

proto::Hello Agent::Greeting() const {
  proto::Hello hello;
  hello.set_job(options_.job);
  hello.set_key(options_.key);
  hello.set_agents(options_.agents);
  hello.set_lists_awaited(true);
  hello.set_attempt(journals_.attempt());
  hello.set_agent(std::hash<std::string>()(journals_.address()) | 1);
  hello.set_stall_after_ns(absl::ToInt64Nanoseconds(options_.stall_after));
  hello.set_timeout_ns(absl::ToInt64Nanoseconds(options_.timeout));
  for (const Finding::Kind kind : options_.escalated) hello.add_escalated(kind);
  // When nothing stops the job, the calls after a mismatch are noise, so none is tolerated.
  for (int kind = Finding::Kind_MIN; !options_.stop_on.empty() && kind <= Finding::Kind_MAX;
       ++kind) {
    const auto known = static_cast<Finding::Kind>(kind);
    if (!options_.stop_on.contains(known)) hello.add_tolerated(known);
  }
  return hello;
}

void Agent::Turn() {
  const Tempo& tempo = TempoAfter(Now() - last_event_);
  const bool called =
      journals_.Wait(tempo.look, {{command_.signal_fd(), POLLIN}, {uplink_.ready_fd(), POLLIN}});
  const absl::Time now = Now();
  const bool reads = journals_.Urgent() || InHaste() || now - last_read_ >= tempo.read;
  if (!called && !reads) return;
  command_.HandleSignals();
  for (const int signal : command_.TakeSignals()) {
    const bool notice = signal == SIGUSR1 || signal == SIGUSR2 || signal == SIGALRM;
    const bool end = TellsToEnd(signal);
    told_to_end_ |= end;
    if (notice || end) SendEnding(end ? proto::Ending::TOLD_TO_END : proto::Ending::NOTICE, signal);
  }
  TakeVerdicts(now);
  MoveGates(now);
  if (reads) Forward(now);
}

// A rank is at its gate, or a finding waits for the other ranks' calls or stacks.
bool Agent::InHaste() const {
  return !awaited_.empty() || !unsent_.empty() || stack_taker_.asking() || stopping_ ||
         !std::ranges::all_of(report_.findings(), &Finding::settled);
}

void Agent::Flush(bool last) {
  std::vector<proto::Event> events = std::exchange(unsent_, {});
  if (uplink_.takes_merged_calls()) events = MergeCalls(std::move(events));
  auto event = events.begin();
  do {
    const auto message = std::make_shared<proto::AgentMessage>();
    proto::Batch& batch = *message->mutable_batch();
    for (size_t bytes = 0; event != events.end() && bytes < kBatchBytes; ++event) {
      bytes += event->ByteSizeLong();
      *batch.add_events() = std::move(*event);
    }
    if (uplink_.takes_merged_calls()) NameCallersOnce(batch);
    batch.set_number(++batches_);
    batch.set_time_ns(MonotonicNs());
    if (job_time_offset_ns_) batch.set_job_time_ns(batch.time_ns() + *job_time_offset_ns_);
    batch.set_last(last && event == events.end());
    batch.mutable_awaited()->insert(awaited_.begin(), awaited_.end());
    last_sent_ = Now();
    if (trace_ != nullptr) Store(*message);
    uplink_.Send(message, last_sent_);
  } while (event != events.end());
}

void Agent::StoreGreeting() {
  proto::AgentMessage greeting;
  *greeting.mutable_hello() = Greeting();
  greeting.mutable_hello()->set_run(run_);
  if (trace_ != nullptr) trace_->Append(greeting);
}

// A trace has numbers of its own, so that a reader can tell whether damage has cost it any events.
void Agent::Store(proto::AgentMessage& message) {
  proto::Batch& batch = *message.mutable_batch();
  const bool news = !batch.events().empty() || batch.last();
  if (!news && last_sent_ - last_stored_ < kStoredHeartbeat) return;
  last_stored_ = last_sent_;
  batch.set_number(batches_stored_ += news);
  batch.set_agents(agents_running_);
  trace_->SetPinned(absl::c_any_of(report_.findings(), [](const Finding& finding) {
    return finding.severity() == Finding::ERROR && !finding.resolved();
  }));
  trace_->Append(message);
  batch.set_number(batches_);
  batch.clear_agents();
}

void Agent::SendEnding(proto::Ending::Kind kind, int signal) {
  proto::Ending& ending = *unsent_.emplace_back().mutable_ending();
  ending.set_kind(kind);
  ending.set_signal(signal);
  Flush();
}

void Agent::Forward(absl::Time now) {
  last_read_ = now;
  for (auto& [process, stacks] : stack_taker_.TakeAnswers()) {
    journals_.AddStacks(process, std::move(stacks));
  }
  // The marks are read first, so that the calls they name are among what is read next.
  const WatchedProcess::Awaited before = std::exchange(awaited_, journals_.Awaited());
  std::vector<proto::Event> events = journals_.Read();
  if (!events.empty()) last_event_ = now;
  has_had_ranks_ = has_had_ranks_ || absl::c_any_of(events, std::mem_fn(&proto::Event::has_join));
  if (unsent_.empty()) unsent_.swap(events);
  absl::c_move(events, std::back_inserter(unsent_));
  // A gate's batch does not put off the agent's turn, or all agents would come to send at once.
  const bool beat = now - last_sent_ >= TempoAfter(now - last_event_).heartbeat;
  const bool turn = now >= next_turn_ && (!unsent_.empty() || beat);
  if (turn) next_turn_ = now + uplink_.pace();
  if (turn || (!awaited_.empty() && (awaited_ != before || !unsent_.empty()))) Flush();
}

void Agent::TakeVerdicts(absl::Time now) {
  std::vector<proto::Verdict> verdicts = uplink_.Poll(now);
  if (uplink_.TakeRestart()) known_.NoticeRestart();
  for (proto::Verdict& verdict : verdicts) {
    known_.Take(verdict, MonotonicNs());
    // Proof must close the gates before any mark that came with it can open one.
    if (Fatal() != nullptr) MoveGates(now);
    journals_.SetVerified(verdict.verified());
    for (const auto& [process, request] : verdict.stack_requests()) {
      stack_taker_.Ask(process, request, journals_.StackTargets(process));
    }
    if (verdict.run() != 0 && std::exchange(run_, verdict.run()) != verdict.run()) StoreGreeting();
    last_verdict_ = now;
    job_time_offset_ns_ = verdict.job_time_ns() - MonotonicNs();
    agents_running_ = verdict.agents_running();
    has_peers_ |= agents_running_ > 1;
    have_last_verdict_ |= verdict.last();
    if (verdict.ranks_seen() > 0) {
      const bool all = verdict.ranks_seen() >= verdict.world_size();
      announce_at_ = std::min(announce_at_, all ? now : now + kAnnounceTime);
    }
  }
  if (report_.job().empty()) {
    report_.set_job(options_.job);
    report_.set_attempt(journals_.attempt());
  }
  if (!have_last_verdict_) WatchContact(now);
}

void Agent::WatchContact(absl::Time now) {
  const absl::Duration limit = SilenceLimit(options_.stall_after, uplink_.pace());
  // A coordinator that is only slow keeps its stream up.
  const bool silent =
      last_verdict_ && now - *last_verdict_ >= limit && uplink_.state() == Uplink::State::kDown;
  known_.SetCutOff(has_peers_ && silent);

  if (std::exchange(told_state_, uplink_.state()) == uplink_.state()) return;
  if (uplink_.state() == Uplink::State::kUp) {
    if (!journals_.ranks().empty() && !options_.stop_on.empty()) {
      unchecked_.emplace("updates made while the coordinator was out of reach, until afterwards");
    }
    return observer_.Trouble("in contact with the coordinator, which now gets what it has missed");
  }
  observer_.Trouble(absl::StrCat(uplink_.state() == Uplink::State::kDown
                                     ? "no contact with the coordinator"
                                     : "the coordinator has refused this agent",
                                 ", and the job goes on without it (", uplink_.reason(), ")"));
}

void Agent::MoveGates(absl::Time now) {
  const bool up = uplink_.state() == Uplink::State::kUp;
  const bool lagging = uplink_.Unanswered(now) > kLagLimit + 2 * uplink_.pace();
  if (lagging && up && !options_.stop_on.empty()) {
    unchecked_.emplace("updates made while the coordinator lagged, until afterwards");
  }
  GateState state = !up || lagging || told_to_end_ ? GateState::kOpen : GateState::kChecking;
  std::map<uint64_t, GateState> others;
  const auto set = [&](const Finding& finding, GateState to) {
    const proto::Kin* kin = known_.KinOf(finding);
    if (kin == nullptr) state = to, others.clear();
    for (int i = 0; kin != nullptr && i < kin->processes_size(); ++i)
      others[kin->processes(i)] = to;
  };
  // Checking may have halted at an error that the job is to survive.
  for (const Finding& finding : report_.findings()) {
    if (finding.halted()) set(finding, GateState::kOpen);
  }
  for (const Finding& finding : report_.findings()) {
    if (Stops(finding)) set(finding, GateState::kClosed);
  }
  for (const uint64_t victim : victims_) others[victim] = GateState::kClosed;
  journals_.SetGateState(state, others);
}

void Agent::AnnounceRanks() {
  const bool all = report_.ranks_seen() >= report_.world_size();
  if (report_.ranks_seen() == 0 || announced_all_ || (announced_ && !all)) return;
  announced_ = true;
  announced_all_ = all;
  observer_.Watching(report_.ranks_seen(), report_.world_size());
}

// The lines go to the coordinator and the trace too, whose readers may not have the files.
void Agent::ResolveSites() {
  for (proto::Site& site : rankwatch::ResolveSites(report_)) {
    *unsent_.emplace_back().mutable_site() = std::move(site);
  }
  if (!unsent_.empty()) Flush();
}

void Agent::Await(absl::Duration limit, absl::FunctionRef<bool()> done) {
  const absl::Time deadline = Now() + limit;
  for (TakeVerdicts(Now()); !done() && uplink_.has_stream() && Now() < deadline;
       TakeVerdicts(Now())) {
    pollfd ready = {uplink_.ready_fd(), POLLIN};
    poll(&ready, 1, static_cast<int>(absl::ToInt64Milliseconds(kBusy.heartbeat)));
    if (Now() - last_sent_ >= std::max(kBusy.heartbeat, uplink_.pace())) Flush();
  }
}

void Agent::Finish() {
  while (const Finding* fatal = Fatal()) Stop(*fatal);

  // Ranks that outlive the command may write for ever, so the reading is bounded too.
  const absl::Time deadline = Now() + kLastVerdictLimit;
  journals_.NoticeExits();
  for (bool more = true; more && Now() < deadline;) {
    std::vector<proto::Event> events = journals_.Read();
    more = !events.empty() || journals_.has_unread();
    absl::c_move(events, std::back_inserter(unsent_));
    if (!unsent_.empty()) Flush();
  }
  Flush(/*last=*/true);
  uplink_.Urge(Now());
  Await(kLastVerdictLimit, [&] { return uplink_.all_answered(); });
  const bool answering = uplink_.all_answered();
  if (answering && !told_to_end_) {
    Await(kPeersEndTime + 2 * uplink_.pace(), [&] { return agents_running_ == 0; });
  }
  // A mismatch can end the command by itself, and leave some of its ranks waiting.
  while (const Finding* fatal = Fatal()) Stop(*fatal);
  ResolveSites();
  uplink_.Close();
  Await(answering ? kLastVerdictLimit : absl::ZeroDuration(), [&] { return have_last_verdict_; });
  AnnounceRanks();
  rankwatch::ResolveSites(report_);

  if (uplink_.overflowed()) unchecked_.emplace("calls that did not fit in the agent's backlog");
  if (!have_last_verdict_) {
    unchecked_.emplace(uplink_.state() == Uplink::State::kUp
                           ? "the last calls, since the coordinator did not answer"
                       : uplink_.state() == Uplink::State::kDown
                           ? "every call after contact with the coordinator was lost"
                           : "every call after the coordinator refused this agent");
  }
  if (stopped_) command_.RestoreTerminal();
  for (const std::string& text : unchecked_) report_.add_unchecked(text);
}

const proto::Report& Agent::Completed() {
  report_.mutable_ras()->Assign(ras_.begin(), ras_.end());
  report_.mutable_cut_off()->Assign(cut_off_.begin(), cut_off_.end());
  report_.set_stopped(stopped_);
  return report_;
}

}  // namespace rankwatch
