#include "watchdog/analysis/model/held_gates.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/calls/communicator.h"

namespace rankwatch {

void HeldGates::Add(const proto::Batch& batch, absl::Time now) {
  for (const auto& [id, sequence] : batch.awaited()) {
    const Communicator* communicator = job_.find(id);
    if (communicator == nullptr || sequence <= communicator->verified()) continue;
    Gate& gate = gates_.try_emplace(id, Gate{0, communicator->verified(), now}).first->second;
    gate.awaited = std::max(gate.awaited, sequence);
  }
}

std::vector<uint64_t> HeldGates::Tick(const WaitGraph& graph, absl::Time now) {
  std::erase_if(gates_, [&](const auto& entry) {
    const Communicator* communicator = job_.find(entry.first);
    return communicator == nullptr || communicator->verified() >= entry.second.awaited;
  });
  std::vector<uint64_t> to_open;
  for (auto& [id, gate] : gates_) {
    const Communicator& communicator = *job_.find(id);
    if (std::exchange(gate.verified, communicator.verified()) != communicator.verified()) {
      gate.since = now;
    }
    if (now - gate.since >= kPatience && HoldsTheJob(communicator, gate, graph, now)) {
      gate.since = now;
      to_open.push_back(id);
    }
  }
  return to_open;
}

bool HeldGates::HoldsTheJob(const Communicator& communicator, const Gate& gate,
                            const WaitGraph& graph, absl::Time now) const {
  std::set<Participant> callers, late;
  for (int rank = 0; rank < communicator.size(); ++rank) {
    if (!communicator.who(rank)) continue;
    if (communicator.lags(rank)) late.insert(*communicator.who(rank));
    if (communicator.reached(rank) >= gate.awaited) callers.insert(*communicator.who(rank));
  }
  const auto by_caller = [&](const Edge* edge) { return callers.contains(edge->who); };

  // What is queued or only presumed may be later work, which the gate itself holds back.
  const auto waits_anyway = [&](const Edge* edge) {
    if (edge->held()) return edge->for_peer();
    const bool awaited = job_.find(edge->call->communicator()) == &communicator &&
                         !IsTransfer(edge->call->operation()) &&
                         edge->call->sequence() <= gate.awaited;
    return awaited &&
           (edge->standing->wait.state() == proto::Wait::QUEUED ||
            (communicator.NeedsAllMembers(gate.awaited) && now - gate.since < kPatienceIfPresumed));
  };
  const Edges edges = graph.Where([](const Edge&) { return true; });
  if (absl::c_none_of(edges,
                      [&](const Edge* each) { return by_caller(each) && waits_anyway(each); })) {
    return true;
  }

  const Chain chain =
      FollowChain(graph.Where([&](const Edge& edge) { return late.contains(edge.who); }), edges);
  return absl::c_any_of(chain.edges, by_caller) ||
         absl::c_any_of(chain.far_ends, [&](Participant who) { return callers.contains(who); });
}

}  // namespace rankwatch
