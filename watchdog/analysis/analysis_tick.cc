// The part of Analysis that runs its detectors as time passes.

#include <algorithm>
#include <set>

#include "watchdog/analysis/analysis.h"

namespace rankwatch {
namespace {

// A tick looks at every process, so a large job has fewer.
constexpr absl::Duration kTickInterval = absl::Milliseconds(50);
constexpr absl::Duration kTickIntervalPerProcess = absl::Microseconds(60);

}  // namespace

void Analysis::Tick(absl::Time now) {
  next_tick_ = now + std::max(kTickInterval, kTickIntervalPerProcess * job_.lives.size());
  TickCommunicators(now);
  bad_inputs_.Tick(now);
  if (ending_) return;
  stragglers_.Tick(now);

  WaitGraph graph(job_);
  std::set<uint64_t> members;
  for (const auto& [process, life] : job_.lives) {
    if (life.closed) continue;
    const auto held = memberships_.find(process);
    if (held != memberships_.end() && !held->second.empty()) members.insert(members.end(), process);
    for (const StandingWait& standing : life.waits) {
      if (life.live() && now - standing.since >= hangs_.youngest_wait())
        graph.Add(process, standing);
    }
    for (const UnmetCall& call : life.unmet) {
      if (life.live() && !call.followed) graph.Add(process, call.standing);
    }
  }
  WaitGraph unanswered(job_);
  for (const auto& [id, tracked] : communicators_) {
    if (!tracked.unanswered) continue;
    const int caller = tracked.unanswered->wait.calls(0).rank();
    const uint64_t process = tracked.communicator->who(caller)->process;
    if (!job_.life(process).closed) unanswered.Add(process, *tracked.unanswered);
  }
  if (!exits_.Tick(graph, unanswered, now)) hangs_.Tick(graph, members, now);
  OpenGates(held_gates_.Tick(graph, now));
}

void Analysis::OpenGates(const std::vector<uint64_t>& communicators) {
  for (const uint64_t id : communicators) {
    const auto entry = communicators_.find(Resolve(id));
    entry->second.communicator->StopExpectingLaggards();
    Publish(entry->first, entry->second);
    ++gate_timeouts_;
  }
}

void Analysis::TickCommunicators(absl::Time now) {
  for (auto& [process, life] : job_.lives) {
    if (!life.gone()) life.unmet.clear();
  }
  for (auto& [id, claims] : groups_) {
    counters_.revision += claims.Settle(now);
    if (claims.proof()) Close(claims.proof()->process);
  }
  for (auto entry = communicators_.begin(); entry != communicators_.end();) {
    auto& [id, tracked] = *entry;
    counters_.revision += tracked.claims.Settle(now);
    if (tracked.claims.proof()) {
      Close(tracked.claims.proof()->process);
      ++entry;
      continue;
    }
    if (const uint64_t witness = tracked.communicator->HaltedBy()) Close(witness);
    const uint64_t verified = tracked.communicator->verified();
    counters_.revision += tracked.communicator->Tick(now);
    if (tracked.communicator->verified() != verified) Publish(id, tracked);
    tracked.communicator->ListUnmetCalls(hangs_.youngest_wait(), now, job_.lives);
    if (const auto call = tracked.native ? tracked.communicator->Unanswered() : std::nullopt) {
      *tracked.unanswered.emplace().wait.add_calls() = *call;
      tracked.unanswered->wait.set_step(-1);
      tracked.evidence = true;
    }
    const bool finished = tracked.communicator->finished() && !tracked.evidence;
    if (finished) bad_inputs_.Forget(id);
    if (finished) job_.kinship.Forget(id);
    if (finished) tally_.unchecked += tracked.communicator->pending();
    if (finished && tracked.alias) aliases_.erase(*tracked.alias);
    entry = finished ? communicators_.erase(entry) : std::next(entry);
  }
}

}  // namespace rankwatch
