#include "watchdog/analysis/findings/long_waits.h"

#include <cstdint>
#include <map>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/time/time.h"
#include "watchdog/analysis/ranks/ends.h"

namespace rankwatch {
namespace {

using proto::Finding;

const Registration<LongWaits> kLongWaits("long_waits");

}  // namespace

bool LongWaits::Tick(const WaitGraph& graph, absl::Time now) {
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
  if (dead && !waiting) episodes_.Withdraw();
  if (!waiting && episodes_.open()) {
    episodes_.End(/*resolved=*/absl::c_all_of(waiters_, [&](uint64_t process) {
      const Life& life = job_.life(process);
      return !life.failed_wait && (life.live() || EndedWell(life));
    }));
  }
  return waiting;
}

void LongWaits::StandWait(Finding finding, const Edges& edges, absl::Time now) {
  waiters_.clear();
  for (const Edge* edge : edges) waiters_.insert(edge->who.process);
  episodes_.Stand(std::move(finding), now);
}

}  // namespace rankwatch
