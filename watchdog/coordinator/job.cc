#include "watchdog/coordinator/job.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "watchdog/coordinator/job_clock.h"
#include "watchdog/report/wording/wording.h"
#include "watchdog/wire/rank_runs.h"
#include "watchdog/wire/silence.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr absl::Duration kSilenceCheckInterval = absl::Milliseconds(100);

// With more agents than this, batches are answered and reports are made only now and then.
constexpr size_t kFewAgents = 32;
constexpr absl::Duration kAnswerInterval = absl::Milliseconds(1500);
constexpr absl::Duration kReportInterval = absl::Milliseconds(50);
constexpr absl::Duration kMaxPace = absl::Seconds(2);

proto::Report Worded(proto::Report report) {
  Explain(report);
  return report;
}

Policy PolicyOf(const proto::Hello& hello, Policy policy = {}) {
  policy.tolerated = {hello.tolerated().begin(), hello.tolerated().end()};
  policy.escalated = {hello.escalated().begin(), hello.escalated().end()};
  if (hello.stall_after_ns() != 0) policy.stall_after = absl::Nanoseconds(hello.stall_after_ns());
  if (hello.timeout_ns() != 0) policy.timeout = absl::Nanoseconds(hello.timeout_ns());
  return policy;
}

}  // namespace

Job::Job(const proto::Hello& hello, Options options)
    : name_(hello.job()),
      attempt_(hello.attempt()),
      options_(std::move(options)),
      stall_after_(PolicyOf(hello).stall_after),
      analysis_(PolicyOf(hello, options_.limits)) {}

bool Job::crowded() const { return agents_.size() > kFewAgents; }

// A coordinator that has fallen behind catches up sooner with fewer and larger batches.
absl::Duration Job::pace() const {
  const absl::Duration for_lag = crowded() ? 2 * lag_.typical() : absl::ZeroDuration();
  return std::min(std::max(kPacePerAgent * attached_.size(), for_lag), kMaxPace);
}

void Job::Attach(Listener& listener, const proto::Hello& hello, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  now_ = std::max(now_, now);
  if (!analysis_.limits().ok()) return listener.Refuse(analysis_.limits());
  Agent*& known = by_id_[hello.agent()];
  if (known == nullptr) {
    known = &agents_.emplace_back(static_cast<int>(agents_.size()));
    ++running_;
    // The hello's count is an earlier coordinator's only if this one has checked nothing yet.
    if (analysis_.operations_checked() == 0) {
      checked_before_ = std::max(checked_before_, hello.operations_checked());
    }
  }
  Agent& agent = *known;
  // The agent may learn that its stream has broken long before this end does.
  if (attached_.erase(agent.listener) > 0) {
    agent.listener->Refuse(absl::AbortedError("the agent has made a new stream"));
  }
  agent.listener = &listener;
  agent.report_due = report_revision_ != 0;
  agent.heard = now_;
  attached_[&listener] = &agent;
  verified_.ForgetTold(agent.index);
  analysis_.SetAgents(static_cast<int>(agents_.size()), static_cast<int>(hello.agents()));
}

bool Job::Add(Listener& listener, const proto::Batch& batch, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  now_ = std::max(now_, now);
  const auto attached = attached_.find(&listener);
  if (attached == attached_.end() || !analysis_.limits().ok() || abandoned_) return false;
  Agent& agent = *attached->second;
  agent.heard = now_;
  const bool fresh = batch.number() == 0 || batch.number() > agent.batch;
  const bool ends = fresh && batch.last() && !std::exchange(agent.ended, true);
  if (fresh) {
    agent.batch = std::max(agent.batch, batch.number());
    agent.saved_for = batch.saved_for();
    if (batch.job_time_ns() != 0) agent.lag = now_ - absl::FromUnixNanos(batch.job_time_ns());
    lag_.Add(agent.lag, static_cast<int>(agents_.size()), now_);
    analysis_.SetLag(lag_.worst());
    // A new stream starts with a batch of number zero, which only asks what has to be sent again.
    if (agent.silent && batch.number() != 0) {
      SetContact(agent, proto::Contact::HEARD);
    }
    for (const proto::Event& event : batch.events()) Notice(agent, event);
    analysis_.Add(batch, now_);
    bytes_ = analysis_.bytes();
  }
  if (!analysis_.limits().ok()) {
    for (const auto& [key, each] : attached_) each->listener->Refuse(analysis_.limits());
    return false;
  }
  if (ends || now_ >= next_silence_check_) CheckSilence();

  const bool patient = crowded();
  const bool reached = verified_.Await(agent.index, patient ? &batch.awaited() : nullptr);
  if (!patient || reached || ends || batch.number() == 0 || agent.report_due ||
      now_ - agent.answered >= kAnswerInterval) {
    due_.push_back(agent.index);
  }
  Announce();
  return fresh;
}

void Job::Refuse(const absl::Status& why) {
  const absl::MutexLock lock(mutex_);
  if (!analysis_.limits().ok()) return;
  analysis_.Refuse(why);
  for (const auto& [key, each] : attached_) each->listener->Refuse(why);
}

void Job::Notice(Agent& agent, const proto::Event& event) {
  const uint64_t process = event.process();
  switch (event.what_case()) {
    case proto::Event::kStarted:
      agent.processes.running.insert(process);
      owners_.try_emplace(process, &agent);
      break;
    case proto::Event::kExited:
    case proto::Event::kContact:
      agent.processes.running.erase(process);
      agent.victims.erase(process);
      owners_.erase(process);
      break;
    case proto::Event::kEnding:
      if (event.ending().kind() == proto::Ending::STOPPED &&
          agent.processes.running.contains(process)) {
        agent.victims.insert(process);
      }
      break;
    case proto::Event::kJoin:
      owners_[process] = &agent;
      if (event.join().communicator() != 0) agent.processes.ranks.insert(process);
      verified_.Join(agent.index, event.join().communicator());
      // The rank may have come into a family that has an error.
      agent.report_due |= agent.withheld || (!report_.findings().empty() &&
                                             report_.findings(0).severity() == Finding::ERROR);
      break;
    case proto::Event::kLeave:
      verified_.Leave(agent.index, event.leave().communicator());
      break;
    default:
      break;
  }
}

proto::Verdict Job::Detach(Listener& listener, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  now_ = std::max(now_, now);
  proto::Verdict verdict;
  if (const auto attached = attached_.extract(&listener)) {
    Agent& agent = *attached.mapped();
    agent.listener = nullptr;
    if (!agent.silent && !abandoned_) {
      SetContact(agent, agent.ended ? proto::Contact::RELEASED : proto::Contact::LOST);
    }
    if (!abandoned_ &&
        (!crowded() || attached_.empty() || now_ - reported_at_ >= 10 * kReportInterval)) {
      CheckSilence();
      analysis_.Tick(now_);
      MakeReport();
    }
    Announce();
    agent.report_due = true;
    verdict = VerdictFor(agent);
  }
  verdict.set_last(true);
  return verdict;
}

void Job::ExpectAgents(int count) {
  const absl::MutexLock lock(mutex_);
  analysis_.SetAgents(static_cast<int>(agents_.size()), count);
}

void Job::Abandon() {
  const absl::MutexLock lock(mutex_);
  abandoned_ = true;
}

proto::Report Job::End() {
  const absl::MutexLock lock(mutex_);
  MakeReport();
  PassOnFindings(/*settled_only=*/abandoned_);
  if (abandoned_) report_.add_unchecked("the rest of the job, since the coordinator was ended");
  if (!analysis_.limits().ok()) {
    report_.add_unchecked(absl::StrCat("the rest of the job: ", analysis_.limits().message()));
  }
  return Worded(report_);
}

void Job::SetContact(Agent& agent, proto::Contact::State state) {
  agent.silent = state != proto::Contact::HEARD;
  proto::Batch batch;
  batch.set_time_ns(1 + absl::ToInt64Nanoseconds(now_ - agent.heard));
  for (const uint64_t process : agent.processes.running) {
    proto::Event& event = *batch.add_events();
    event.set_process(process);
    event.set_time_ns(1);
    event.mutable_contact()->set_state(state);
  }
  analysis_.Add(batch, now_);
}

void Job::CheckSilence() {
  next_silence_check_ = now_ + kSilenceCheckInterval;
  const absl::Duration limit = SilenceLimit(stall_after_, pace()) + 2 * lag_.worst();
  const int before = std::exchange(running_, 0);
  stopping_ = 0;
  all_saved_for_ = report_revision_;
  for (Agent& agent : agents_) {
    if (!agent.silent && !agent.ended && now_ - agent.heard >= limit) {
      SetContact(agent, proto::Contact::LOST);
    }
    if (agent.silent || agent.ended) continue;
    ++running_;
    stopping_ += !agent.victims.empty();
    all_saved_for_ = std::min(all_saved_for_, agent.saved_for);
  }
  if (before == 0 || running_ > 0) return;
  // Agents whose commands have ended are waiting to hear what the last calls came to.
  analysis_.Tick(now_);
  for (const auto& [listener, agent] : attached_) due_.push_back(agent->index);
}

void Job::Announce() {
  full_ = attached_.size() == agents_.size() && analysis_.complete() &&
          !analysis_.connected().forming();
  for (const auto& [communicator, sequence] : analysis_.TakeVerified()) {
    verified_.Advance(communicator, sequence, due_);
  }
  for (const auto& [process, request] : analysis_.TakeStackRequests()) {
    const auto ask = [&, process, request](Agent& agent) ABSL_NO_THREAD_SAFETY_ANALYSIS {
      if (agent.listener != nullptr) agent.stack_requests.emplace_back(process, request);
      due_.push_back(agent.index);
    };
    if (process == 0) std::ranges::for_each(agents_, ask);
    if (process != 0 && owners_.contains(process)) ask(*owners_.at(process));
  }
  ReviseReport();

  std::ranges::sort(due_);
  due_.erase(std::ranges::unique(due_).begin(), due_.end());
  for (const int index : due_) {
    Agent& agent = agents_[index];
    if (agent.listener != nullptr) agent.listener->Send(VerdictFor(agent));
  }
  due_.clear();
}

void Job::ReviseReport() {
  if (analysis_.revision() != report_revision_ &&
      (!crowded() || running_ == 0 || now_ - reported_at_ >= kReportInterval)) {
    MakeReport();
  }
  if (!untold_since_) return;
  // A large report is sent once, when the culprits are known. No call past it is verified
  // meanwhile.
  if (crowded() && now_ - *untold_since_ < kSettleTime &&
      !std::ranges::all_of(report_.findings(), &Finding::settled)) {
    return;
  }
  untold_since_.reset();
  for (const auto& [listener, agent] : attached_) {
    agent->report_due = true;
    due_.push_back(agent->index);
  }
}

void Job::MakeReport() {
  report_ = analysis_.Report();
  report_.set_job(name_);
  report_.set_attempt(attempt_);
  report_.set_job_time_ns(absl::ToUnixNanos(now_));
  report_.set_operations_checked(report_.operations_checked() + checked_before_);
  if (crowded()) PackRanks(packed_.emplace(report_));
  reported_at_ = now_;
  if (std::exchange(report_revision_, analysis_.revision()) != analysis_.revision()) {
    untold_since_ = untold_since_.value_or(now_);
    PassOnFindings(/*settled_only=*/true);
  }
}

void Job::PassOnFindings(bool settled_only) {
  std::optional<proto::Report> worded;
  for (int i = 0; options_.on_finding && i < report_.findings_size(); ++i) {
    const Finding& finding = report_.findings(i);
    if (settled_only && !finding.settled()) continue;
    if (!passed_on_.emplace(finding.id(), finding.kind(), finding.severity()).second) continue;
    if (!worded) worded = Worded(report_);
    options_.on_finding(*worded, worded->findings(i));
  }
}

proto::Verdict Job::VerdictFor(Agent& agent) {
  agent.answered = now_;
  proto::Verdict verdict;
  verdict.set_batch(agent.batch);
  verdict.set_run(options_.run);
  verdict.set_job_time_ns(absl::ToUnixNanos(now_));
  verdict.set_pace_ns(absl::ToInt64Nanoseconds(pace()));
  verdict.set_agents_running(running_);
  verdict.set_agents_stopping(stopping_);
  verdict.set_all_saved_for(all_saved_for_);
  verdict.set_ranks_seen(analysis_.processes().ranks_seen());
  verdict.set_world_size(analysis_.processes().world_size());
  verdict.set_operations_checked(analysis_.operations_checked() + checked_before_);
  verified_.Tell(agent.index, *verdict.mutable_verified());
  verdict.mutable_stack_requests()->insert(agent.stack_requests.begin(),
                                           agent.stack_requests.end());
  agent.stack_requests.clear();
  if (!std::exchange(agent.report_due, false)) return verdict;

  verdict.set_revision(report_revision_);
  *verdict.mutable_report() = packed_ ? *packed_ : report_;
  KeepOwnFamilies(agent.processes, analysis_.connected(), agents_.size() == 1, verdict);
  agent.withheld = verdict.report().findings_size() < report_.findings_size();
  return verdict;
}

proto::JobStatus Job::Status(const proto::StatusRequest* request) {
  const absl::MutexLock lock(mutex_);
  proto::JobStatus status;
  status.set_job(name_);
  status.set_attempt(attempt_);
  status.set_ranks_seen(analysis_.processes().ranks_seen());
  status.set_world_size(analysis_.processes().world_size());
  status.set_agents(attached_.size());
  status.set_operations_checked(analysis_.operations_checked() + checked_before_);
  status.set_seconds(absl::ToDoubleSeconds(std::max(now_, JobClock::kStart) - JobClock::kStart));
  status.set_longest_wait_seconds(absl::ToDoubleSeconds(analysis_.LongestWait(now_)));
  status.set_job_time_ns(absl::ToUnixNanos(now_));
  if (request != nullptr) {
    MakeReport();
    *status.mutable_report() = Worded(report_);
    std::optional<absl::Time> since;
    if (request->stacks()) {
      since = request->stacks_since_ns() == 0
                  ? now_
                  : std::min(now_, absl::FromUnixNanos(request->stacks_since_ns()));
    }
    *status.mutable_whereabouts() = analysis_.Locate(now_, since);
    Announce();
  }
  const auto stands = std::ranges::find(report_.findings(), false, &Finding::resolved);
  if (stands != report_.findings().end()) {
    status.mutable_finding()->set_kind(stands->kind());
    status.mutable_finding()->set_severity(stands->severity());
    status.mutable_finding()->set_summary(
        Worded(report_).findings(stands - report_.findings().begin()).summary());
  }
  return status;
}

Job::Figures Job::Measure() {
  const absl::MutexLock lock(mutex_);
  Figures figures = {analysis_.processes().ranks_seen(), analysis_.records_dropped(),
                     analysis_.LongestWait(now_)};
  for (const auto& [listener, agent] : attached_) figures.lag = std::max(figures.lag, agent->lag);
  return figures;
}

}  // namespace rankwatch
