#include "watchdog/coordinator/job.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "watchdog/report/wording.h"

namespace rankwatch {
namespace {

// An agent sends a batch ten times a second. Its peers' gates open by themselves after ten seconds.
constexpr absl::Duration kMinSilence = absl::Seconds(2), kMaxSilence = absl::Seconds(5);

Policy PolicyOf(const proto::Hello& hello) {
  Policy policy = {{hello.tolerated().begin(), hello.tolerated().end()},
                   {hello.escalated().begin(), hello.escalated().end()}};
  if (hello.stall_after_ns() != 0) policy.stall_after = absl::Nanoseconds(hello.stall_after_ns());
  if (hello.timeout_ns() != 0) policy.timeout = absl::Nanoseconds(hello.timeout_ns());
  return policy;
}

}  // namespace

Job::Job(const proto::Hello& hello)
    : name_(hello.job()),
      attempt_(hello.attempt()),
      silence_limit_(std::clamp(PolicyOf(hello).stall_after, kMinSilence, kMaxSilence)),
      analysis_(PolicyOf(hello)) {}

void Job::Attach(Listener& listener, const proto::Hello& hello, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  now_ = std::max(now_, now);
  uint64_t id = hello.agent();
  while (agents_.contains(id) && (hello.agent() == 0 || agents_[id].listener != nullptr)) ++id;
  Agent& agent = agents_[id];
  agent.listener = &listener;
  agent.revision = 0;
  agent.heard = now_;
  agent.ended = hello.agent() == 0;
  attached_[&listener] = &agent;
}

void Job::Add(Listener& listener, const proto::Batch& batch, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  now_ = std::max(now_, now);
  Agent& agent = *attached_.at(&listener);
  agent.heard = now_;
  if (batch.number() != 0 && batch.number() <= agent.batch) return Announce(&listener);
  agent.batch = std::max(agent.batch, batch.number());
  agent.ended |= batch.last();
  if (agent.silent) SetContact(agent, proto::Contact::HEARD);
  for (const proto::Event& event : batch.events()) {
    if (event.has_started()) agent.processes.insert(event.process());
    if (event.has_exited() || event.has_contact()) agent.processes.erase(event.process());
    if (event.has_join()) ++agent.communicators[event.join().communicator()];
    if (event.has_leave() && --agent.communicators[event.leave().communicator()] <= 0) {
      agent.communicators.erase(event.leave().communicator());
    }
  }
  for (auto& [id, other] : agents_) {
    if (!other.silent && now_ - other.heard >= silence_limit_) {
      SetContact(other, proto::Contact::LOST);
    }
  }
  analysis_.Add(batch, now_);
  Announce(&listener);
}

proto::Verdict Job::Detach(Listener& listener, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  now_ = std::max(now_, now);
  Agent& agent = *attached_.extract(&listener).mapped();
  agent.listener = nullptr;
  if (!agent.silent)
    SetContact(agent, agent.ended ? proto::Contact::RELEASED : proto::Contact::LOST);
  analysis_.Tick(now_);
  Announce(nullptr);

  proto::Verdict verdict = Progress(agent);
  *verdict.mutable_report() = Report();
  verdict.set_last(true);
  return verdict;
}

void Job::SetContact(Agent& agent, proto::Contact::State state) {
  agent.silent = state != proto::Contact::HEARD;
  proto::Batch batch;
  batch.set_time_ns(1 + absl::ToInt64Nanoseconds(now_ - agent.heard));
  for (const uint64_t process : agent.processes) {
    proto::Event& event = *batch.add_events();
    event.set_process(process);
    event.set_time_ns(1);
    event.mutable_contact()->set_state(state);
  }
  analysis_.Add(batch, now_);
}

void Job::Announce(const Listener* always) {
  const auto verified = analysis_.TakeVerified();
  const auto requests = analysis_.TakeStackRequests();
  std::optional<proto::Report> report;
  for (auto& [id, agent] : agents_) {
    if (agent.listener == nullptr) continue;
    proto::Verdict verdict = Progress(agent);
    for (const auto& [communicator, sequence] : verified) {
      if (agent.communicators.contains(communicator)) {
        (*verdict.mutable_verified())[communicator] = sequence;
      }
    }
    for (const auto& [process, request] : requests) {
      if (process == 0 || agent.processes.contains(process)) {
        (*verdict.mutable_stack_requests())[process] = request;
      }
    }
    if (std::exchange(agent.revision, analysis_.revision()) != analysis_.revision()) {
      if (!report) report = Report();
      *verdict.mutable_report() = *report;
    }
    if (agent.listener == always || verdict.has_report() || !verdict.verified().empty() ||
        !verdict.stack_requests().empty()) {
      agent.listener->Send(std::move(verdict));
    }
  }
}

proto::Verdict Job::Progress(const Agent& agent) const {
  proto::Verdict verdict;
  verdict.set_batch(agent.batch);
  verdict.set_job_time_ns(absl::ToUnixNanos(now_));
  verdict.set_ranks_seen(analysis_.processes().ranks_seen());
  verdict.set_world_size(analysis_.processes().world_size());
  verdict.set_operations_checked(analysis_.operations_checked());
  return verdict;
}

proto::Report Job::Report() const {
  proto::Report report = analysis_.Report();
  report.set_job(name_);
  report.set_attempt(attempt_);
  Explain(report);
  return report;
}

}  // namespace rankwatch
