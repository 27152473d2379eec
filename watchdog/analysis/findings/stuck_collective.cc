// STUCK_COLLECTIVE: every rank has made the call, and it does not end.

#include <algorithm>
#include <set>
#include <utility>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/long_waits.h"

namespace rankwatch {

using proto::Finding;

bool LongWaits::CheckStuck(const WaitGraph& graph, absl::Time now) {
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
    const proto::Stacks* stacks = stacks_.Find(who.process, episodes_.began(now) - kStackAge);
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
  Complete(finding, ProcessesOf(members), episodes_.began(now), longest, now);
  StandWait(std::move(finding), stuck, now);
  return true;
}

}  // namespace rankwatch
