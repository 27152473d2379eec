// STALL: ranks have waited long for a live one, at the far end of a chain of waits.

#include <algorithm>
#include <set>
#include <utility>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/long_waits.h"
#include "watchdog/analysis/ranks/ends.h"

namespace rankwatch {

using proto::Finding;

bool LongWaits::CheckChain(const WaitGraph& graph, absl::Time now) {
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
    return CheckStuck(graph, now) ||
           (episodes_.open() && episodes_.open()->kind() == Finding::STALL);
  }

  Finding finding = NewFinding(Finding::STALL, Finding::WARNING);
  if (chain.cycle) {
    std::erase_if(chain.edges,
                  [&](const Edge* edge) { return !chain.far_ends.contains(edge->who); });
    BlameCycle(chain.edges, finding);
  } else {
    finding.set_basis(Finding::FAR_END);
    Blame(chain.far_ends, job_.processes, finding);
  }
  graph.Show(chain.edges, finding);
  ShowExits(chain.far_ends, {}, job_, finding);
  absl::Duration longest;
  for (const Edge* root : roots) longest = std::max(longest, Idle(*root, now));
  Complete(finding, ProcessesOf(chain.far_ends), episodes_.began(now), longest, now);
  StandWait(std::move(finding), roots, now);
  return true;
}

}  // namespace rankwatch
