#include "watchdog/agent/agent.h"

#include <poll.h>

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "proto/printable.h"
#include "watchdog/agent/sites.h"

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
             trace::Writer& trace, Observer& observer)
    : options_(std::move(options)),
      command_(command),
      journals_(journals),
      link_(link),
      trace_(trace),
      observer_(observer) {}

Agent::Outcome Agent::Run() {
  proto::AgentMessage message;
  proto::Hello& hello = *message.mutable_hello();
  hello.set_job(options_.job);
  // When nothing stops the job, the calls after a mismatch are noise, so none is tolerated.
  for (int kind = Finding::Kind_MIN; !options_.stop_on.empty() && kind <= Finding::Kind_MAX;
       ++kind) {
    const auto known = static_cast<Finding::Kind>(kind);
    if (!options_.stop_on.contains(known)) hello.add_tolerated(known);
  }
  Send(std::move(message));

  while (!command_.status()) {
    Wait(Now() - last_event_ < kBusyTime ? kBusyInterval : kIdleInterval);
    const absl::Time now = Now();
    command_.HandleSignals();
    TakeVerdicts(now);
    MoveGates(now);
    Forward(now);
    if (now >= announce_at_) AnnounceRanks();
    if (const Finding* fatal = Fatal()) {
      stop_at_ = std::min(stop_at_, now + kSettleLimit);
      if (fatal->settled() || now >= stop_at_) break;
    } else if (untold_findings_ && std::ranges::all_of(report_.findings(), &Finding::settled)) {
      untold_findings_ = false;
      AnnounceRanks();
      ResolveSites();
      observer_.Found(report_);
    }
  }
  Finish();
  return {report_, command_.status().value_or(1), journals_.count() > 0};
}

void Agent::Wait(absl::Duration limit) {
  std::vector<pollfd> descriptors = {{command_.signal_fd(), POLLIN}, {link_.ready_fd(), POLLIN}};
  journals_.AppendDescriptors(descriptors);
  poll(descriptors.data(), descriptors.size(), static_cast<int>(absl::ToInt64Milliseconds(limit)));
}

void Agent::Send(proto::AgentMessage message) {
  if (message.has_hello() || !message.batch().events().empty()) trace_.Append(message);
  link_.Send(std::move(message));
}

void Agent::SendEvents(std::vector<proto::Event> events) {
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
    last_sent_ = Now();
    if (!link_lost_) unanswered_.emplace_back(batches_, last_sent_);
    Send(std::move(message));
  } while (event != events.end());
}

void Agent::Forward(absl::Time now) {
  if (now >= next_exit_check_) {
    journals_.NoticeExits();
    next_exit_check_ = now + kHeartbeat;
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
        absl::StrCat("no contact with the coordinator, so the job goes on unchecked (",
                     Printable(*reason), ")"));
  }
}

void Agent::TakeReport(proto::Report report) {
  report_ = std::move(report);
  untold_findings_ = !report_.findings().empty();
  // The coordinator cannot know how long its verdict takes to arrive.
  for (Finding& finding : *report_.mutable_findings()) {
    if (!journals_.Owns(finding.proof_process())) continue;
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
  journals_.SetGateState(Fatal() != nullptr                ? GateState::kClosed
                         : link_lost_ || lagging || halted ? GateState::kOpen
                                                           : GateState::kChecking);
}

void Agent::AnnounceRanks() {
  if (report_.ranks_seen() > 0 && !std::exchange(announced_, true)) {
    observer_.Watching(report_.ranks_seen(), report_.world_size());
  }
}

const Finding* Agent::Fatal() const {
  const auto fatal = absl::c_find_if(report_.findings(), [&](const Finding& finding) {
    return finding.severity() == Finding::ERROR && options_.stop_on.contains(finding.kind());
  });
  return fatal == report_.findings().end() ? nullptr : &*fatal;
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
  AnnounceRanks();
  stopped_ = true;
  for (const ProcessId& survivor : command_.Stop(journals_.processes())) {
    observer_.Trouble(absl::StrCat("process ", survivor.pid, " could not be killed"));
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
  link_.Close();
  deadline = Now() + (answering ? kLastVerdictLimit : absl::ZeroDuration());
  await([&] { return have_last_verdict_; });
  AnnounceRanks();
  rankwatch::ResolveSites(report_);

  if (!have_last_verdict_ && !link_lost_) {
    unchecked_.emplace_back("the last calls, since the coordinator did not answer");
  }
  if (const absl::Status status = trace_.Close(); !status.ok()) {
    observer_.Trouble(absl::StrCat("the trace ends early: ", status.message()));
  }
  report_.set_job(options_.job);
  report_.set_stopped(stopped_);
  for (const std::string& text : unchecked_) report_.add_unchecked(text);
}

}  // namespace rankwatch
