#include "watchdog/analysis/deadlock.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/episodes.h"

namespace rankwatch {
namespace {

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
Edges Knot(Edges edges, const JobContext& job, const std::set<uint64_t>& free) {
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

}  // namespace

std::optional<Cycle> FindCycle(const WaitGraph& graph, const JobContext& job, StackBook& stacks,
                               absl::Time now) {
  const auto stood = [&](const Edge& edge) {
    return edge.held() && now - edge.standing->since >= kCycleTime;
  };
  Cycle cycle = {Cycle::kAsking, Knot(graph.Where(stood), job, {}), absl::InfinitePast()};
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
  confirmed = Knot(confirmed, job, free);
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

void BlameCycle(const Edges& edges, const JobContext& job, const Habits& habits,
                proto::Finding& finding) {
  std::map<Participant, const proto::AwaitedCall*> stuck;
  for (const Edge* edge : edges) {
    stuck[edge->who] = &*edge->standing->wait.calls().rbegin();
  }
  std::set<Participant> culprits = habits.Strays(stuck);
  finding.set_cycle(true);
  finding.set_basis(culprits.empty() ? proto::Finding::ALL_INVOLVED
                                     : proto::Finding::EARLIER_ORDER);
  if (culprits.empty()) {
    for (const Edge* edge : edges) culprits.insert(edge->who);
  }
  Blame(culprits, job.processes, finding);
}

}  // namespace rankwatch
