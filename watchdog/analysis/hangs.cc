#include "watchdog/analysis/hangs.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/deadlock.h"
#include "watchdog/analysis/divergence.h"
#include "watchdog/analysis/ends.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr int kStallsPerNoProgress = 4;
constexpr int kMaxSilentLocated = 64;

// A trace is replayed on a clock that is not quite the one that the stacks were asked for by.
constexpr absl::Duration kFreshness = absl::Milliseconds(500);

}  // namespace

Hangs::Hangs(const JobContext& job, const Habits& habits, StackBook& stacks, Counters& counters)
    : job_(job),
      habits_(habits),
      stacks_(stacks),
      waits_(counters),
      progress_(counters),
      contact_(counters) {}

// The call that a rank waits for may be among the events that are still on their way.
absl::Duration Hangs::patience() const {
  return std::min(job_.policy.stall_after, job_.policy.timeout) +
         (waits_.open() ? absl::ZeroDuration() : job_.lag);
}

void Hangs::NoticeClosed() {
  for (Episodes* each : {&waits_, &progress_, &contact_}) each->EndIfClosed(job_.lives);
}

absl::Duration Hangs::youngest_wait() const { return std::min(kCycleTime, patience() / 2); }

absl::Duration Hangs::Idle(const Edge& edge, absl::Time now) const {
  return job_.life(edge.who.process).Idle(*edge.standing, now);
}

void Hangs::Tick(const WaitGraph& graph, const std::set<uint64_t>& members, absl::Time now) {
  CheckContact(now);
  std::map<WaitId, absl::Time> incomplete;
  for (const Edge* edge : graph.Where([](const Edge&) { return true; })) {
    const WaitId id = {edge->who.process, edge->standing->wait.id()};
    if (edge->for_peer()) last_kept_waiting_[edge->who.process] = now;
    if (!edge->need->missing.empty() || edge->need->blind) {
      incomplete[id] = now;
    } else {
      incomplete.insert(last_incomplete_.extract(id));
    }
  }
  last_incomplete_ = std::move(incomplete);

  const bool dead = job_.policy.post_mortem;
  const bool waiting =
      (!dead && CheckCycle(graph, now)) || CheckChain(graph, now) || CheckStuck(graph, now);
  if (dead) return waiting ? void() : waits_.Withdraw();
  if (!waiting && waits_.open()) {
    waits_.End(/*resolved=*/absl::c_all_of(waiters_, [&](uint64_t process) {
      const Life& life = job_.life(process);
      return !life.failed_wait && (life.live() || EndedWell(life));
    }));
  }
  if (waiting || contact_.open() || !CheckProgress(members, now)) progress_.End(!waiting);
}

void Hangs::Complete(Finding& finding, std::set<uint64_t> processes, absl::Time began,
                     absl::Duration length, absl::Time now) {
  std::erase_if(processes, [&](uint64_t process) { return job_.life(process).exit.has_value(); });
  while (processes.size() > StackBook::kMaxAskedAtOnce) processes.erase(--processes.end());
  finding.set_retry_can_help(!finding.cycle());
  if (job_.policy.post_mortem) {
    if (finding.cycle()) finding.set_kind(Finding::DEADLOCK);
    finding.set_severity(Finding::ERROR);
    finding.set_settled(true);
    return stacks_.Show(processes, absl::InfinitePast(), job_.processes, finding);
  }
  finding.set_seconds(absl::ToDoubleSeconds(length));
  finding.set_settled(stacks_.Collect(processes, began - kFreshness, now));

  // The stacks of an error show where the ranks were when they were stopped.
  const absl::Duration overdue = length - job_.policy.timeout - job_.lag;
  if (finding.kind() != Finding::NO_PROGRESS && overdue >= absl::ZeroDuration() &&
      stacks_.Collect(processes, now - overdue - kFreshness, now)) {
    finding.set_severity(Finding::ERROR);
    finding.set_settled(true);
  }
  stacks_.Show(processes, began - kFreshness, job_.processes, finding);
  if (finding.cycle()) return;
  stacks_.ShowFailedChecks(processes, began - kFreshness, job_.processes, finding);
}

void Hangs::StandWait(Finding finding, const Edges& edges, absl::Time now) {
  waiters_.clear();
  for (const Edge* edge : edges) waiters_.insert(edge->who.process);
  waits_.Stand(std::move(finding), now);
}

bool Hangs::CheckCycle(const WaitGraph& graph, absl::Time now) {
  const std::optional<Cycle> cycle = FindCycle(graph, job_, stacks_, now);
  if (!cycle) return false;
  if (cycle->state == Cycle::kAsking) return true;
  const bool proven = cycle->state == Cycle::kProven;
  Finding finding = proven ? NewFinding(Finding::DEADLOCK, Finding::ERROR)
                           : NewFinding(Finding::STALL, Finding::WARNING);
  BlameCycle(cycle->edges, job_, habits_, finding);
  graph.Show(cycle->edges, finding);
  absl::Duration idle = absl::InfiniteDuration();
  std::set<uint64_t> processes;
  for (const Edge* edge : cycle->edges) {
    idle = std::min(idle, Idle(*edge, now));
    if (!proven) processes.insert(edge->who.process);
  }
  Complete(finding, processes, cycle->since + kFreshness, idle, now);
  if (proven) {
    const bool again = waits_.open() && waits_.open()->kind() == Finding::DEADLOCK;
    if (!again) proven_at_ = now;
    // Ranks that the cycle waits for may be about to show that they are in it. One
    // that was silent a moment ago has dropped out of it, until its wait has stood again.
    const bool unsteady = absl::c_any_of(job_.lives, [&](const auto& entry) {
      const Life& life = entry.second;
      return life.contact == proto::Contact::LOST || now - life.lost_at <= kCycleTime;
    });
    finding.set_settled(cycle->closed || now - proven_at_ >= (unsteady ? 2 : 1) * kSettleTime);
    finding.set_detection_ms(again ? waits_.open()->detection_ms()
                                   : absl::ToDoubleMilliseconds(now - cycle->since));
  }
  StandWait(std::move(finding), cycle->edges, now);
  return true;
}

bool Hangs::CheckChain(const WaitGraph& graph, absl::Time now) {
  const auto lasting = [&](absl::Duration time) {
    return graph.Where([&](const Edge& edge) {
      return (edge.for_peer() || edge.overtaken()) && Idle(edge, now) >= time;
    });
  };
  const Edges roots = lasting(patience());
  if (roots.empty()) return false;
  Chain chain = FollowChain(roots, lasting(patience() / 2));

  // A rank that has only just been released from a wait of its own has had no time to arrive. One
  // that is held in a call which lacks no rank in sight is no culprit, nor is one that is silent.
  std::set<Participant> in_a_call;
  for (const Edge* edge : graph.Where([](const Edge& edge) { return edge.held(); })) {
    if (edge->need->missing.empty()) in_a_call.insert(edge->who);
  }
  std::erase_if(chain.far_ends, [&](Participant who) {
    const auto waited = last_kept_waiting_.find(who.process);
    const bool alone = job_.processes.RanksOf(who.process).size() == 1;
    const bool was_waiting =
        alone && waited != last_kept_waiting_.end() && now - waited->second < patience() / 2;
    const Life& life = job_.life(who.process);
    return !chain.cycle && (was_waiting || in_a_call.contains(who) || life.silent());
  });
  if (chain.far_ends.empty()) {
    return CheckStuck(graph, now) || (waits_.open() && waits_.open()->kind() == Finding::STALL);
  }

  Finding finding = NewFinding(Finding::STALL, Finding::WARNING);
  if (chain.cycle) {
    std::erase_if(chain.edges,
                  [&](const Edge* edge) { return !chain.far_ends.contains(edge->who); });
    BlameCycle(chain.edges, job_, habits_, finding);
  } else {
    finding.set_basis(Finding::FAR_END);
    Blame(chain.far_ends, job_.processes, finding);
  }
  graph.Show(chain.edges, finding);
  ShowExits(chain.far_ends, {}, job_, finding);
  absl::Duration longest;
  for (const Edge* root : roots) longest = std::max(longest, Idle(*root, now));
  Complete(finding, ProcessesOf(chain.far_ends), waits_.began(now), longest, now);
  StandWait(std::move(finding), roots, now);
  return true;
}

bool Hangs::CheckStuck(const WaitGraph& graph, absl::Time now) {
  const auto length = [&](const Edge& edge) {
    const auto last = last_incomplete_.find({edge.who.process, edge.standing->wait.id()});
    return last == last_incomplete_.end() ? Idle(edge, now)
                                          : std::min(Idle(edge, now), now - last->second);
  };
  const Edges stuck =
      graph.Where([&](const Edge& edge) { return edge.held() && length(edge) >= patience(); });
  if (stuck.empty()) return false;

  std::set<Participant> members, stopped;
  std::set<const Need*> needs;
  absl::Duration longest;
  for (const Edge* edge : stuck) {
    members.insert(edge->who);
    if (needs.insert(edge->need).second) {
      members.insert(edge->need->present.begin(), edge->need->present.end());
    }
    longest = std::max(longest, length(*edge));
  }
  // A member that was stopped in the middle of the call is the reason, and not the transport.
  for (const Participant who : members) {
    const proto::Stacks* stacks = stacks_.Find(who.process, waits_.began(now) - kFreshness);
    if (stacks != nullptr && !stacks->threads().empty() &&
        stacks->threads(0).activity() == proto::ThreadStack::STOPPED) {
      stopped.insert(who);
    }
  }
  Finding finding =
      NewFinding(stopped.empty() ? Finding::STUCK_COLLECTIVE : Finding::STALL, Finding::WARNING);
  if (!stopped.empty()) finding.set_basis(Finding::FAR_END);
  Blame(stopped, job_.processes, finding);
  graph.Show(stuck, finding);
  Complete(finding, ProcessesOf(members), waits_.began(now), longest, now);
  StandWait(std::move(finding), stuck, now);
  return true;
}

bool Hangs::CheckProgress(const std::set<uint64_t>& members, absl::Time now) {
  // Once a job has had ranks, a process that has left its communicators works on alone.
  std::set<uint64_t> processes;
  absl::Time last = absl::InfinitePast();
  for (const auto& [process, life] : job_.lives) {
    if (!life.last_progress || life.closed) continue;
    last = std::max({last, *life.last_progress, life.gone() ? life.ended_at : last});
    if (life.live() && (members.contains(process) || job_.processes.ranks_seen() == 0)) {
      processes.insert(process);
    }
  }
  if (processes.empty() || now - last < kStallsPerNoProgress * job_.policy.stall_after + job_.lag)
    return false;
  Finding finding = NewFinding(Finding::NO_PROGRESS, Finding::WARNING);
  Complete(finding, processes, progress_.began(now), now - last, now);
  progress_.Stand(std::move(finding), now);
  return true;
}

void Hangs::CheckContact(absl::Time now) {
  Finding finding = NewFinding(Finding::LOST_CONTACT, Finding::WARNING);
  absl::Duration longest;
  for (const auto& [process, life] : job_.lives) {
    if (life.contact != proto::Contact::LOST || life.exit || life.closed) continue;
    for (const Participant who : job_.processes.RanksOf(process)) {
      *finding.add_silent() = job_.processes.Locate(who);
      finding.set_witness(process);
      longest = std::max(longest, now - life.lost_at);
    }
  }
  if (finding.silent().empty()) return contact_.End(/*resolved=*/true);
  auto& silent = *finding.mutable_silent();
  std::ranges::sort(silent, {}, &proto::RankLocation::rank);
  for (int i = kMaxSilentLocated; i < silent.size(); ++i) finding.add_more_silent(silent[i].rank());
  silent.DeleteSubrange(silent.size() - finding.more_silent_size(), finding.more_silent_size());
  Complete(finding, {}, now, longest, now);
  contact_.Stand(std::move(finding), now);
}

void Hangs::AppendFindings(std::vector<Finding>& findings) const {
  for (const Episodes* each : {&waits_, &progress_, &contact_}) each->AppendFindings(findings);
}

}  // namespace rankwatch
