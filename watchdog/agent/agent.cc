#include "watchdog/agent/agent.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "proto/printable.h"
#include "watchdog/agent/ras.h"
#include "watchdog/agent/sites.h"
#include "watchdog/agent/stop.h"

namespace rankwatch {
namespace {

using journal::GateState;
using proto::Finding;

// Journals are read this often unless a gate rings first: while calls come, and after a pause.
constexpr absl::Duration kBusyInterval = absl::Milliseconds(4);
constexpr absl::Duration kIdleInterval = absl::Milliseconds(20);
constexpr absl::Duration kBusyTime = absl::Seconds(1);

constexpr absl::Duration kHeartbeat = absl::Milliseconds(100);

// Gates stay open while a batch has gone unanswered for this long.
constexpr absl::Duration kLagLimit = absl::Seconds(2);

// How long ranks that have not been seen are waited for, before saying how many have.
constexpr absl::Duration kAnnounceTime = absl::Seconds(5);

// The coordinator normally settles a finding, and gives its last verdict, well within these.
constexpr absl::Duration kSettleLimit = absl::Seconds(4);
constexpr absl::Duration kLastVerdictLimit = absl::Seconds(5);

constexpr size_t kBatchBytes = size_t{1} << 20;

absl::Time Now() { return absl::FromUnixNanos(MonotonicNs()); }

}  // namespace

Agent::Agent(Options options, Command& command, Journals& journals, Link& link,
             trace::Writer* trace, Observer& observer)
    : options_(std::move(options)),
      command_(command),
      journals_(journals),
      link_(link),
      trace_(trace),
      observer_(observer),
      stack_taker_({options_.py_spy, /*may_signal=*/!options_.stop_on.empty()}) {}

proto::Report Agent::Run() {
  Greet();
  while (!command_.status() && !journals_.restarted()) {
    Turn();
    const absl::Time now = Now();
    if (now >= announce_at_) AnnounceRanks();
    if (const Finding* fatal = Fatal()) {
      stop_at_ = std::min(stop_at_, now + kSettleLimit);
      if (fatal->settled() || now >= stop_at_) break;
      continue;
    }
    stop_at_ = absl::InfiniteFuture();
    if (std::exchange(untold_findings_, false) &&
        std::ranges::any_of(report_.findings(), &Finding::settled)) {
      AnnounceRanks();
      ResolveSites();
      observer_.Found(report_);
    }
  }
  Finish();
  return report_;
}

void Agent::Greet() {
  proto::AgentMessage message;
  proto::Hello& hello = *message.mutable_hello();
  hello.set_job(options_.job);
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
  Send(std::move(message));
}

void Agent::Turn() {
  journals_.Wait(Now() - last_event_ < kBusyTime ? kBusyInterval : kIdleInterval,
                 {{command_.signal_fd(), POLLIN}, {link_.ready_fd(), POLLIN}});
  const absl::Time now = Now();
  command_.HandleSignals();
  for (const int signal : command_.TakeSignals()) {
    const bool notice = signal == SIGUSR1 || signal == SIGUSR2 || signal == SIGALRM;
    told_to_end_ |= !notice;
    SendEnding(notice ? proto::Ending::NOTICE : proto::Ending::TOLD_TO_END, signal);
  }
  TakeVerdicts(now);
  MoveGates(now);
  Forward(now);
}

void Agent::Send(proto::AgentMessage message) {
  const proto::Batch& batch = message.batch();
  if (trace_ != nullptr && (message.has_hello() || !batch.events().empty() || batch.last())) {
    trace_->Append(message);
  }
  link_.Send(std::move(message));
}

void Agent::SendEvents(std::vector<proto::Event> events, bool last) {
  auto event = events.begin();
  do {
    proto::AgentMessage message;
    proto::Batch& batch = *message.mutable_batch();
    for (size_t bytes = 0; event != events.end() && bytes < kBatchBytes; ++event) {
      bytes += event->ByteSizeLong();
      *batch.add_events() = std::move(*event);
    }
    batch.set_number(++batches_);
    batch.set_time_ns(MonotonicNs());
    if (job_time_offset_ns_) batch.set_job_time_ns(batch.time_ns() + *job_time_offset_ns_);
    batch.set_last(last);
    last_sent_ = Now();
    if (!link_lost_) unanswered_.emplace_back(batches_, last_sent_);
    Send(std::move(message));
  } while (event != events.end());
}

void Agent::SendEnding(proto::Ending::Kind kind, int signal) {
  proto::Event event;
  event.mutable_ending()->set_kind(kind);
  event.mutable_ending()->set_signal(signal);
  SendEvents({event});
}

void Agent::Forward(absl::Time now) {
  for (auto& [process, stacks] : stack_taker_.TakeAnswers()) {
    journals_.AddStacks(process, std::move(stacks));
  }
  std::vector<proto::Event> events = journals_.Read();
  if (!events.empty()) last_event_ = now;
  if (!events.empty() || now - last_sent_ >= kHeartbeat) SendEvents(std::move(events));
}

void Agent::TakeVerdicts(absl::Time now) {
  for (proto::Verdict& verdict : link_.TakeVerdicts()) {
    while (!unanswered_.empty() && unanswered_.front().first <= verdict.batch()) {
      unanswered_.pop_front();
    }
    if (verdict.has_report()) TakeReport(std::move(*verdict.mutable_report()));
    // Proof must close the gates before any mark that came with it can open one.
    if (Fatal() != nullptr) journals_.SetGateState(GateState::kClosed);
    journals_.SetVerified(verdict.verified());
    for (const auto& [process, request] : verdict.stack_requests()) {
      stack_taker_.Ask(process, request, journals_.StackTargets(process));
    }
    job_time_offset_ns_ = verdict.job_time_ns() - MonotonicNs();
    report_.set_ranks_seen(verdict.ranks_seen());
    report_.set_world_size(verdict.world_size());
    report_.set_operations_checked(verdict.operations_checked());
    have_last_verdict_ |= verdict.last();
    if (verdict.ranks_seen() > 0) {
      const bool all = verdict.ranks_seen() >= verdict.world_size();
      announce_at_ = std::min(announce_at_, all ? now : now + kAnnounceTime);
    }
  }
  const std::optional<std::string> reason = link_.ended();
  if (reason && !have_last_verdict_ && !std::exchange(link_lost_, true)) {
    unchecked_.emplace_back("every call after contact with the coordinator was lost");
    observer_.Trouble(
        absl::StrCat("no contact with the coordinator, and the job goes on without it (",
                     Printable(*reason), ")"));
  }
}

void Agent::TakeReport(proto::Report report) {
  report_ = std::move(report);
  untold_findings_ = !report_.findings().empty();
  // The coordinator cannot know how long its verdict takes to arrive.
  for (Finding& finding : *report_.mutable_findings()) {
    if (finding.proof_time_ns() == 0 || !journals_.Owns(finding.proof_process())) continue;
    const double ms = (MonotonicNs() - finding.proof_time_ns()) / 1e6;
    finding.set_detection_ms(detection_ms_.emplace(finding.proof_time_ns(), ms).first->second);
  }
}

void Agent::MoveGates(absl::Time now) {
  const bool lagging = !unanswered_.empty() && now - unanswered_.front().second > kLagLimit;
  if (lagging && !link_lost_ && !options_.stop_on.empty() && !std::exchange(lagged_, true)) {
    unchecked_.emplace_back("updates made while the coordinator lagged, until afterwards");
  }
  // Checking may have halted at an error that the job is to survive.
  const bool halted = std::ranges::any_of(report_.findings(), &Finding::halted);
  const bool open = link_lost_ || lagging || halted || told_to_end_;
  journals_.SetGateState(Fatal() != nullptr || stopped_ ? GateState::kClosed
                         : open                         ? GateState::kOpen
                                                        : GateState::kChecking);
}

void Agent::AnnounceRanks() {
  if (report_.ranks_seen() > 0 && !std::exchange(announced_, true)) {
    observer_.Watching(report_.ranks_seen(), report_.world_size());
  }
}

const Finding* Agent::Fatal() const {
  const auto fatal = absl::c_find_if(report_.findings(), [&](const Finding& finding) {
    return finding.severity() == Finding::ERROR && options_.stop_on.contains(finding.kind()) &&
           !finding.leaves_job_running() && !finding.resolved();
  });
  // A job that is being preempted keeps the time that its scheduler gives it.
  return fatal == report_.findings().end() || told_to_end_ ? nullptr : &*fatal;
}

// The lines go to the coordinator and the trace too, whose readers may not have the files.
void Agent::ResolveSites() {
  std::vector<proto::Event> events;
  for (proto::Site& site : rankwatch::ResolveSites(report_)) {
    *events.emplace_back().mutable_site() = std::move(site);
  }
  if (!events.empty()) SendEvents(std::move(events));
}

void Agent::Stop() {
  const bool after_a_wait = Fatal()->sides().empty();
  AnnounceRanks();
  stopped_ = true;
  SendEnding(proto::Ending::STOPPED, 0);
  if (after_a_wait) ras_ = AskRas(journals_.ranks());
  StopRanks({journals_.ranks(), after_a_wait, options_.grace, [this] { Turn(); },
             [this](const std::string& message) { observer_.Trouble(message); }});
  if (!journals_.restarts_left() || command_.status()) EndAll();
}

void Agent::EndAll() {
  for (const ProcessId& survivor : command_.EndAll()) {
    unchecked_.push_back(absl::StrCat("process ", survivor.pid, ", which could not be killed"));
    observer_.Trouble(absl::StrCat("process ", survivor.pid, " on ", HostName(),
                                   " could not be killed. It is stuck in the kernel, usually on a "
                                   "file system or a GPU driver; the node may need a restart"));
  }
}

void Agent::Finish() {
  if (Fatal() != nullptr) Stop();

  // Ranks that outlive the command may write for ever, so the reading is bounded too.
  absl::Time deadline = Now() + kLastVerdictLimit;
  journals_.NoticeExits();
  for (bool more = true; more && Now() < deadline;) {
    std::vector<proto::Event> events = journals_.Read();
    more = !events.empty() || journals_.has_unread();
    if (!events.empty()) SendEvents(std::move(events));
  }
  const auto await = [&](auto done) {
    for (TakeVerdicts(Now()); !done() && !link_lost_ && Now() < deadline; TakeVerdicts(Now())) {
      pollfd ready = {link_.ready_fd(), POLLIN};
      poll(&ready, 1, static_cast<int>(absl::ToInt64Milliseconds(kHeartbeat)));
    }
  };
  deadline = Now() + kLastVerdictLimit;
  await([&] { return unanswered_.empty(); });
  const bool answering = unanswered_.empty();
  // A mismatch can end the command by itself, and leave some of its ranks waiting.
  if (Fatal() != nullptr && !stopped_) Stop();
  ResolveSites();
  SendEvents({}, /*last=*/true);
  link_.Close();
  deadline = Now() + (answering ? kLastVerdictLimit : absl::ZeroDuration());
  await([&] { return have_last_verdict_; });
  AnnounceRanks();
  rankwatch::ResolveSites(report_);

  if (!have_last_verdict_ && !link_lost_) {
    unchecked_.emplace_back("the last calls, since the coordinator did not answer");
  }
  // A launcher that gives up after a rank's death leaves that rank's workers behind.
  if (!stopped_ && command_.status().value_or(0) != 0 && !told_to_end_ &&
      absl::c_any_of(report_.findings(), [&](const Finding& finding) {
        return finding.severity() == Finding::ERROR && options_.stop_on.contains(finding.kind());
      })) {
    EndAll();
  }
  report_.mutable_ras()->Assign(ras_.begin(), ras_.end());
  report_.set_job(options_.job);
  report_.set_stopped(stopped_);
  for (const std::string& text : unchecked_) report_.add_unchecked(text);
}

}  // namespace rankwatch
