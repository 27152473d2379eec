#include "watchdog/agent/agent.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/agent/control/ras.h"
#include "watchdog/agent/control/stop.h"
#include "watchdog/agent/sites.h"
#include "watchdog/base/host.h"
#include "watchdog/wire/kinds.h"
#include "watchdog/wire/silence.h"

namespace rankwatch {
namespace {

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

bool HasStandingError(const proto::Report& report) {
  return absl::c_any_of(report.findings(), [](const Finding& finding) {
    return finding.severity() == Finding::ERROR && !finding.resolved();
  });
}

const Tempo& TempoAfter(absl::Duration silence) { return silence < kBusyTime ? kBusy : kIdle; }

// Gates stay open while a batch has gone unanswered for this long.
constexpr absl::Duration kLagLimit = absl::Seconds(2);

// How long other agents get to end too, so that the job's last calls are compared.
constexpr absl::Duration kPeersEndTime = absl::Seconds(2);

// How long ranks that have not been seen are waited for, before saying how many have.
constexpr absl::Duration kAnnounceTime = absl::Seconds(5);

// A launcher prints much when its ranks die, and the finding should come after that.
constexpr absl::Duration kLauncherTime = absl::Seconds(3);

// The coordinator normally settles a finding, and gives its last verdict, well within these.
constexpr absl::Duration kSettleLimit = absl::Seconds(4);
constexpr absl::Duration kLastVerdictLimit = absl::Seconds(5);

}  // namespace

Agent::Agent(Options options, Command& command, Journals& journals, Dial dial, trace::Writer* trace,
             Observer& observer)
    : options_(std::move(options)),
      command_(command),
      journals_(journals),
      uplink_(std::move(dial), Greeting()),
      sender_(Greeting(), uplink_, trace),
      observer_(observer),
      stack_taker_({options_.py_spy, /*may_signal=*/!options_.stop_on.empty()}),
      known_([&journals](uint64_t process) { return journals.Owns(process); }) {}

proto::Report Agent::Run() {
  TakeVerdicts(Now());
  while (!command_.status() && !journals_.restarted() && !unkillable_) {
    Turn();
    const absl::Time now = Now();
    if (now >= announce_at_) AnnounceRanks();
    if (const Finding* fatal = enforcer_.Fatal()) {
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
  hello.set_attempt(journals_.attempt());
  hello.set_agent(std::hash<std::string>()(journals_.address()) | 1);
  hello.set_stall_after_ns(absl::ToInt64Nanoseconds(options_.stall_after));
  hello.set_timeout_ns(absl::ToInt64Nanoseconds(options_.timeout));
  for (const Finding::Kind kind : options_.escalated) hello.add_escalated(kind);
  // Checking goes on past a kind that --stop-on leaves out. With --stop-on=none it ends at the
  // first mismatch, since the later calls would only repeat it.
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
    if (end) enforcer_.NoticeToldToEnd();
    if (notice || end) SendEnding(end ? proto::Ending::TOLD_TO_END : proto::Ending::NOTICE, signal);
  }
  if (reads) Forward(now);
  TakeVerdicts(now);  // A coordinator in this process has answered already.
  MoveGates(now);
}

// A rank is at its gate, or a finding waits for the other ranks' calls or stacks.
bool Agent::InHaste() const {
  return sender_.gate_waits() || sender_.has_unsent() || stack_taker_.asking() || stopping_ ||
         !std::ranges::all_of(report_.findings(), &Finding::settled);
}

void Agent::SendEnding(proto::Ending::Kind kind, int signal) {
  proto::Ending& ending = *sender_.Queue().mutable_ending();
  ending.set_kind(kind);
  ending.set_signal(signal);
  sender_.Flush(Now());
}

void Agent::Forward(absl::Time now) {
  last_read_ = now;
  for (auto& [process, stacks] : stack_taker_.TakeAnswers()) {
    journals_.AddStacks(process, std::move(stacks));
  }
  // The gates are read first, so that the calls they wait for are among what is read next.
  WatchedProcess::Awaited awaited = journals_.Awaited();
  std::vector<proto::Event> events = journals_.Read();
  if (!events.empty()) last_event_ = now;
  if (absl::c_any_of(events, [](const proto::Event& event) {
        return event.note().kind() == proto::Note::KILLED_UNRESCUED;
      })) {
    rescuer_.CleanUp();
  }
  has_had_ranks_ = has_had_ranks_ || absl::c_any_of(events, std::mem_fn(&proto::Event::has_join));
  sender_.Offer(std::move(events), std::move(awaited), TempoAfter(now - last_event_).heartbeat,
                Now());
}

void Agent::TakeVerdicts(absl::Time now) {
  std::vector<proto::Verdict> verdicts = uplink_.Poll(now);
  if (uplink_.TakeRestart()) {
    known_.NoticeRestart();
    peer_stops_.NoticeRestart();
  }
  for (proto::Verdict& verdict : verdicts) {
    const bool has_report = verdict.has_report();
    peer_stops_.Take(verdict);
    known_.Take(verdict, options_.clock());
    // An error must close the gates before the verified calls that came with it can open one.
    if (enforcer_.Fatal() != nullptr) MoveGates(now);
    if (has_report) rescuer_.PassOnDoubts(report_, options_.stop_on);
    journals_.SetVerified(verdict.verified());
    for (const auto& [process, request] : verdict.stack_requests()) {
      stack_taker_.Ask(process, request, journals_.StackTargets(process));
    }
    sender_.Take(verdict, HasStandingError(report_), Now());
    last_verdict_ = now;
    agents_running_ = verdict.agents_running();
    has_peers_ |= agents_running_ > 1;
    have_last_verdict_ |= verdict.last();
    if (verdict.ranks_seen() > 0) {
      const bool all = verdict.ranks_seen() >= verdict.world_size();
      announce_at_ = std::min(announce_at_, all ? now : now + kAnnounceTime);
    }
  }
  if (enforcer_.Fatal() == nullptr) peer_stops_.NoticeNoStopDue();
  sender_.set_saved_for(peer_stops_.saved_for());
  if (report_.job().empty()) {
    report_.set_job(options_.job);
    report_.set_attempt(journals_.attempt());
  }
  if (!have_last_verdict_) WatchContact(now);
}

void Agent::WatchContact(absl::Time now) {
  const absl::Duration limit = SilenceLimit(options_.stall_after, uplink_.pace());
  // Silence alone is no lost contact, since a coordinator that is only slow keeps its stream up.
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
  enforcer_.MoveGates(/*coming=*/up && !lagging);
}

absl::Duration Agent::RescueWeights(const Victims& victims) {
  if (options_.rescue.empty()) return options_.grace;
  const absl::Time start = Now();
  for (const auto& [process, problem] :
       rescuer_.Save(victims.ids, options_.grace, [this] { Turn(); })) {
    proto::Event& event = sender_.Queue();
    event.set_process(process);
    event.mutable_note()->set_kind(proto::Note::NOT_RESCUED);
    event.mutable_note()->set_text(problem);
  }
  return std::max(options_.grace - (Now() - start), absl::ZeroDuration());
}

void Agent::Stop(const Finding& finding) {
  const Victims victims =
      enforcer_.TakeVictims(finding, has_had_ranks_ ? std::nullopt : command_.process());
  stop_at_ = absl::InfiniteFuture();
  // The ranks here may have failed by themselves, or been ended by the stop on another machine.
  if (victims.ranks.empty() && finding.kind() == Finding::RANK_EXITED) return;
  const bool after_a_wait = !IsMismatch(finding);

  stopping_ = stopped_ = true;
  peer_stops_.BeginStop();
  AnnounceRanks();
  for (const uint64_t process : victims.ids) {
    proto::Event& event = sender_.Queue();
    event.set_process(process);
    event.mutable_ending()->set_kind(proto::Ending::STOPPED);
  }
  sender_.Flush(Now());
  ResolveSites();
  options_.tells_before_stop ? observer_.Found(Completed()) : observer_.Stopping(Completed());
  if (after_a_wait) ras_ = AskRas(victims.ranks);
  const absl::Duration grace = RescueWeights(victims);
  const StopOutcome outcome = StopRanks(
      {victims.ranks, victims.spared, after_a_wait, grace,
       [this](const ProcessId& process) { return journals_.SavingOf(process); },
       [this] { return peer_stops_.AllHaveSaved() || !CanAwaitPeers(); }, [this] { Turn(); },
       [this](const std::string& message) { observer_.Trouble(message); }});
  cut_off_.insert(cut_off_.end(), outcome.cut_off.begin(), outcome.cut_off.end());
  for (const ProcessId& survivor : outcome.survivors) {
    unkillable_ = true;
    unchecked_.insert(absl::StrCat("process ", survivor.pid, ", which could not be killed"));
    observer_.Trouble(absl::StrCat("process ", survivor.pid, " on ", HostName(),
                                   " could not be killed. It is stuck in the kernel, usually on a "
                                   "file system or a GPU driver; the node may need a restart"));
  }
  stopping_ = false;
  peer_stops_.EndStop();
  tell_at_ = Now() + kLauncherTime;
}

bool Agent::CanAwaitPeers() const {
  return has_peers_ && agents_running_ > 0 && uplink_.state() == Uplink::State::kUp &&
         uplink_.Unanswered(Now()) < kLastVerdictLimit && !enforcer_.told_to_end();
}

void Agent::AnnounceRanks() {
  const bool all = report_.ranks_seen() >= report_.world_size();
  if (report_.ranks_seen() == 0 || announced_all_ || (announced_ && !all)) return;
  // The launcher has started every rank here, so the rest are only slow.
  const auto on_one_machine = [](const auto& each) { return each->header()->launcher_nodes == 1; };
  if (!all && std::ranges::any_of(journals_.processes(), on_one_machine)) return;
  announced_ = true;
  announced_all_ = all;
  observer_.Watching(report_.ranks_seen(), report_.world_size());
}

// Sends the sites' lines of code to the coordinator and the trace too, whose readers may not have
// the source files.
void Agent::ResolveSites() {
  for (proto::Site& site : rankwatch::ResolveSites(report_)) {
    *sender_.Queue().mutable_site() = std::move(site);
  }
  if (sender_.has_unsent()) sender_.Flush(Now());
}

void Agent::Await(absl::Duration limit, absl::FunctionRef<bool()> done) {
  const absl::Time deadline = Now() + limit;
  for (TakeVerdicts(Now()); !done() && uplink_.has_stream() && Now() < deadline;
       TakeVerdicts(Now())) {
    pollfd ready = {uplink_.ready_fd(), POLLIN};
    poll(&ready, 1, static_cast<int>(absl::ToInt64Milliseconds(kBusy.heartbeat)));
    if (Now() - sender_.last_sent() >= std::max(kBusy.heartbeat, uplink_.pace()))
      sender_.Flush(Now());
  }
}

void Agent::OutlastPeerStops() {
  const auto under_way = [this] { return CanAwaitPeers() && !peer_stops_.AllHaveStopped(); };
  if (!under_way()) return;
  observer_.Trouble(absl::StrCat("waiting up to ", absl::FormatDuration(options_.grace),
                                 " for other agents to stop their ranks"));
  for (const absl::Time end = Now() + options_.grace; under_way() && Now() < end;) Turn();
}

void Agent::Finish() {
  while (const Finding* fatal = enforcer_.Fatal()) Stop(*fatal);

  // Ranks that outlive the command may write for ever, so the reading is bounded too.
  const absl::Time deadline = Now() + kLastVerdictLimit;
  journals_.NoticeExits();
  for (bool more = true; more && Now() < deadline;) {
    std::vector<proto::Event> events = journals_.Read();
    more = !events.empty() || journals_.has_unread();
    for (proto::Event& event : events) sender_.Queue() = std::move(event);
    if (sender_.has_unsent()) sender_.Flush(Now());
  }
  sender_.Flush(Now(), /*last=*/true);
  uplink_.Urge(Now());
  Await(kLastVerdictLimit, [&] { return uplink_.all_answered(); });
  const bool answering = uplink_.all_answered();
  if (answering && !enforcer_.told_to_end()) {
    Await(kPeersEndTime + 2 * uplink_.pace(), [&] { return agents_running_ == 0; });
  }
  // A mismatch can end the command by itself, and leave some of its ranks waiting.
  while (const Finding* fatal = enforcer_.Fatal()) Stop(*fatal);
  if (command_.status() && HasStandingError(report_)) OutlastPeerStops();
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
  rescuer_.CleanUp();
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
