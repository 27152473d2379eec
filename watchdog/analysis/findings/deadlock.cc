// DEADLOCK, and the STALL that a cycle of waits is until it is proven.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/time/time.h"
#include "watchdog/analysis/findings/lone_callers.h"
#include "watchdog/analysis/findings/long_waits.h"

namespace rankwatch {
namespace {

using proto::Finding;

// A thread that could have broken a cycle may since have ended.
constexpr absl::Duration kFirstRecount = absl::Seconds(4);

using Stuck = std::set<const StandingWait*>;

// Whether the process has a blocked thread, and every such thread is stuck.
bool Held(const Life& life, const Stuck& stuck) {
  bool held = false;
  for (const StandingWait& standing : life.waits) {
    if (standing.wait.state() != proto::Wait::BLOCKED) continue;
    if (!stuck.contains(&standing)) return false;
    held = true;
  }
  return held && life.live();
}

// Drops edges until each of the rest waits for a stuck lane, and some stuck lane waits for it.
// Processes in `free` have a thread that may yet make any call.
Edges KeepCycles(Edges edges, const JobModel& job, const std::set<uint64_t>& free) {
  Stuck stuck;
  const auto holds = [&](const Missing& missing) {
    if (!missing.certain) return false;
    if (missing.behind != nullptr) return stuck.contains(missing.behind);
    return !free.contains(missing.who.process) && Held(job.life(missing.who.process), stuck);
  };
  for (bool dropped = true; dropped;) {
    stuck.clear();
    for (const Edge* edge : edges) stuck.insert(edge->standing);
    std::map<const Need*, bool> unmet;
    dropped = std::erase_if(edges, [&](const Edge* edge) {
                const auto [entry, fresh] = unmet.try_emplace(edge->need);
                if (fresh) entry->second = absl::c_any_of(edge->need->missing, holds);
                return !entry->second;
              }) > 0;
  }
  for (bool dropped = true; dropped;) {
    std::set<const Need*> needs;
    std::set<uint64_t> processes;
    Stuck lanes;
    for (const Edge* edge : edges) {
      if (!needs.insert(edge->need).second) continue;
      for (const Missing& missing : edge->need->missing) {
        if (!holds(missing)) continue;
        if (missing.behind != nullptr) {
          lanes.insert(missing.behind);
        } else {
          processes.insert(missing.who.process);
        }
      }
    }
    dropped =
        std::erase_if(edges, [&](const Edge* edge) {
          const bool on_host = edge->standing->wait.state() == proto::Wait::BLOCKED;
          return on_host ? !processes.contains(edge->who.process) : !lanes.contains(edge->standing);
        }) > 0;
  }
  return edges;
}

bool Frozen(const proto::ThreadStack& thread) {
  return !thread.in_child() && (thread.activity() == proto::ThreadStack::STOPPED ||
                                thread.activity() == proto::ThreadStack::UNINTERRUPTIBLE);
}

bool HasFreeThread(const Life& life, const proto::Stacks& stacks) {
  return absl::c_any_of(stacks.threads(), [&](const proto::ThreadStack& thread) {
    const auto blocked = [&](const StandingWait& standing) {
      return standing.wait.state() == proto::Wait::BLOCKED &&
             standing.wait.lane() == static_cast<uint64_t>(thread.tid());
    };
    return !thread.inert() && !thread.in_child() && absl::c_none_of(life.waits, blocked);
  });
}

struct Cycle {
  enum State {
    kAsking,     // Whether another thread could break it is not known yet.
    kBreakable,  // One could, or the stacks did not show otherwise.
    kProven,
  };
  State state;
  Edges edges;
  absl::Time since;     // When its last wait began.
  bool closed = false;  // Every rank that it waits for is in it.
};

// Finds a cycle of threads and streams, each of which cannot go on before the next. The processes'
// stacks show whether they have other threads. They also confirm that the waits stood at one time:
// a process's answer arrives after all of its earlier events, so a wait that has ended is known to.
std::optional<Cycle> FindCycle(const WaitGraph& graph, const JobModel& job, StackCollector& stacks,
                               absl::Time now) {
  const auto stood = [&](const Edge& edge) {
    return edge.held() && now - edge.standing->since >= kCycleTime;
  };
  Cycle cycle = {Cycle::kAsking, KeepCycles(graph.Where(stood), job, {}), absl::InfinitePast()};
  if (cycle.edges.empty()) return std::nullopt;
  std::set<uint64_t> processes;
  for (const Edge* edge : cycle.edges) {
    processes.insert(edge->who.process);
    cycle.since = std::max(cycle.since, edge->standing->since);
  }
  absl::Duration recount = kFirstRecount;
  while (cycle.since + 2 * recount <= now) recount *= 2;
  if (!stacks.Collect(processes, cycle.since, now)) return cycle;
  if (cycle.since + recount <= now) stacks.Collect(processes, cycle.since + recount, now);

  // A process that is not running looks blocked in a call that would return at once.
  std::set<uint64_t> free;
  Edges confirmed = cycle.edges;
  for (const uint64_t process : processes) {
    const proto::Stacks* answer = stacks.Find(process, cycle.since);
    if (answer == nullptr || answer->threads().empty() ||
        absl::c_any_of(answer->threads(), Frozen)) {
      std::erase_if(confirmed, [&](const Edge* edge) { return edge->who.process == process; });
    } else if (HasFreeThread(job.life(process), *answer)) {
      free.insert(process);
    }
  }
  confirmed = KeepCycles(confirmed, job, free);
  cycle.state = confirmed.empty() ? Cycle::kBreakable : Cycle::kProven;
  if (!confirmed.empty()) cycle.edges = confirmed;
  std::set<Participant> ranks;
  std::set<const Need*> needs;
  for (const Edge* edge : cycle.edges) {
    ranks.insert(edge->who);
    needs.insert(edge->need);
  }
  // A rank that has made a call looks as if its GPU had started it, until its waits are heard of.
  const auto on_host = [](const Edge* edge) {
    return edge->standing->wait.state() == proto::Wait::BLOCKED;
  };
  cycle.closed =
      absl::c_all_of(cycle.edges, on_host) && absl::c_all_of(needs, [&](const Need* need) {
        return !need->blind && absl::c_all_of(need->missing, [&](const Missing& each) {
          return ranks.contains(each.who);
        });
      });
  return cycle;
}

}  // namespace

void LongWaits::BlameCycle(const Edges& edges, Finding& finding) const {
  std::map<Participant, const proto::AwaitedCall*> stuck;
  for (const Edge* edge : edges) {
    stuck[edge->who] = &*edge->standing->wait.calls().rbegin();
  }
  std::set<Participant> culprits = job_.history.Strays(stuck);
  finding.set_cycle(true);
  finding.set_basis(culprits.empty() ? Finding::ALL_INVOLVED : Finding::EARLIER_ORDER);
  if (culprits.empty()) {
    for (const Edge* edge : edges) culprits.insert(edge->who);
  }
  Blame(culprits, job_.processes, finding);
}

bool LongWaits::CheckCycle(const WaitGraph& graph, absl::Time now) {
  const std::optional<Cycle> cycle = FindCycle(graph, job_, stacks_, now);
  if (!cycle) return false;
  if (cycle->state == Cycle::kAsking) return true;
  const bool proven = cycle->state == Cycle::kProven;
  Finding finding = proven ? NewFinding(Finding::DEADLOCK, Finding::ERROR)
                           : NewFinding(Finding::STALL, Finding::WARNING);
  BlameCycle(cycle->edges, finding);
  graph.Show(cycle->edges, finding);
  BlameInterrupted(job_, finding);
  BlameLoneCallers(job_, finding);
  absl::Duration idle = absl::InfiniteDuration();
  std::set<uint64_t> processes;
  for (const Edge* edge : cycle->edges) {
    idle = std::min(idle, Idle(*edge, now));
    if (!proven) processes.insert(edge->who.process);
  }
  Complete(finding, processes, cycle->since + kStackAge, idle, now);
  if (proven) {
    const bool again = episodes_.open() && episodes_.open()->kind() == Finding::DEADLOCK;
    if (!again) proven_at_ = now;
    // Ranks that the cycle waits for may be about to show that they are in it. One
    // that was silent a moment ago has dropped out of it, until its wait has stood again.
    const bool unsteady = absl::c_any_of(job_.lives, [&](const auto& entry) {
      const Life& life = entry.second;
      return life.contact == proto::Contact::LOST || now - life.lost_at <= kCycleTime;
    });
    finding.set_settled(cycle->closed || now - proven_at_ >= (unsteady ? 2 : 1) * kSettleTime);
    finding.set_detection_ms(again ? episodes_.open()->detection_ms()
                                   : absl::ToDoubleMilliseconds(now - cycle->since));
  }
  StandWait(std::move(finding), cycle->edges, now);
  return true;
}

}  // namespace rankwatch
