#include "watchdog/coordinator/job.h"

#include <optional>

#include "watchdog/report/wording.h"

namespace rankwatch {

Job::Job(const proto::Hello& hello) : name_(hello.job()), analysis_(hello.tolerated()) {}

void Job::Attach(Listener& agent) {
  const absl::MutexLock lock(mutex_);
  agents_[&agent];
}

void Job::Add(Listener& listener, const proto::Batch& batch, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  Agent& agent = agents_[&listener];
  agent.batch = batch.number();
  for (const proto::Event& event : batch.events()) {
    if (event.has_started()) agent.processes.insert(event.process());
    if (event.has_exited()) agent.processes.erase(event.process());
    if (event.has_join()) ++agent.communicators[event.join().communicator()];
    if (event.has_leave() && --agent.communicators[event.leave().communicator()] <= 0) {
      agent.communicators.erase(event.leave().communicator());
    }
  }
  analysis_.Add(batch, now);
  Announce(&listener);
}

proto::Verdict Job::Detach(Listener& listener, absl::Time now) {
  const absl::MutexLock lock(mutex_);
  const Agent agent = std::move(agents_[&listener]);
  agents_.erase(&listener);
  proto::Batch exits;
  for (const uint64_t process : agent.processes) {
    proto::Event& event = *exits.add_events();
    event.set_process(process);
    event.mutable_exited();
  }
  analysis_.Add(exits, now);
  Announce(nullptr);

  proto::Verdict verdict = Progress(agent);
  *verdict.mutable_report() = Report();
  verdict.set_last(true);
  return verdict;
}

void Job::Announce(const Listener* always) {
  const auto verified = analysis_.TakeVerified();
  std::optional<proto::Report> report;
  for (auto& [listener, agent] : agents_) {
    proto::Verdict verdict = Progress(agent);
    for (const auto& [id, sequence] : verified) {
      if (agent.communicators.contains(id)) (*verdict.mutable_verified())[id] = sequence;
    }
    if (std::exchange(agent.revision, analysis_.revision()) != analysis_.revision()) {
      if (!report) report = Report();
      *verdict.mutable_report() = *report;
    }
    if (listener == always || verdict.has_report() || !verdict.verified().empty()) {
      listener->Send(std::move(verdict));
    }
  }
}

proto::Verdict Job::Progress(const Agent& agent) const {
  proto::Verdict verdict;
  verdict.set_batch(agent.batch);
  verdict.set_ranks_seen(analysis_.processes().ranks_seen());
  verdict.set_world_size(analysis_.processes().world_size());
  verdict.set_operations_checked(analysis_.operations_checked());
  return verdict;
}

proto::Report Job::Report() const {
  proto::Report report = analysis_.Report();
  report.set_job(name_);
  Explain(report);
  return report;
}

}  // namespace rankwatch
