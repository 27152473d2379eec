#include "watchdog/analysis/model/wait_graph.h"

#include <utility>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/calls/communicator.h"
#include "watchdog/analysis/calls/shown_calls.h"

namespace rankwatch {
namespace {

using proto::AwaitedCall;

constexpr int kMaxWaitsShown = 32;

// Whether the caller's result depends on `rank`, however the library moves the data.
bool DependsOn(const AwaitedCall& call, const proto::Call* record, int rank) {
  switch (call.operation()) {
    case proto::BROADCAST:
    case proto::SCATTER:
      return rank == call.peer();
    case proto::REDUCE:
    case proto::GATHER:
      return call.rank() == call.peer() && record != nullptr && !IsRagged(record->signature());
    case proto::ALL_TO_ALL:
      return record != nullptr && !IsRagged(record->signature());
    default:
      return true;
  }
}

// Whether `listed`, a call of `rank`, comes no later than the one that goes with `call`.
bool Precedes(const AwaitedCall& listed, const AwaitedCall& call, int rank) {
  const bool same_channel = IsTransfer(call.operation())
                                ? IsTransfer(listed.operation()) &&
                                      listed.operation() != call.operation() &&
                                      listed.peer() == call.rank()
                                : !IsTransfer(listed.operation());
  return listed.communicator() == call.communicator() && listed.rank() == rank && same_channel &&
         listed.sequence() <= call.sequence();
}

// The wait on the rank's GPU that keeps its call from starting, if any. A process that has exited
// takes the call that was running with it too.
const StandingWait* Ahead(const Life& life, const AwaitedCall& call, int rank) {
  const auto precedes = [&](const AwaitedCall& listed) { return Precedes(listed, call, rank); };
  // PyTorch makes several launches of some calls, and the later ones are behind the first.
  const auto is_it = [&](const AwaitedCall& listed) {
    return precedes(listed) && listed.sequence() == call.sequence() && listed.tag() == call.tag();
  };
  const auto started = [&](const StandingWait& each) {
    return each.wait.state() == proto::Wait::RUNNING && absl::c_any_of(each.wait.calls(), is_it);
  };
  if (!life.exit && absl::c_any_of(life.waits, started)) return nullptr;

  // A stream that has not reached the call may itself wait for another, which then lists it too.
  const StandingWait* found = nullptr;
  for (const StandingWait& standing : life.waits) {
    const proto::Wait& wait = standing.wait;
    const bool cut_off = wait.state() == proto::Wait::QUEUED ||
                         wait.state() == proto::Wait::OVERTAKEN ||
                         (life.exit && wait.state() == proto::Wait::RUNNING);
    if (absl::c_any_of(wait.behind(), precedes) ||
        (cut_off && absl::c_any_of(wait.calls(), precedes))) {
      if (Holds(wait)) return &standing;
      if (found == nullptr) found = &standing;
    }
  }
  return found;
}

bool WaitsIn(const Life& life, absl::FunctionRef<bool(const AwaitedCall&)> matches) {
  const auto in = [&](const StandingWait& each) {
    return absl::c_any_of(each.wait.calls(), matches);
  };
  return absl::c_any_of(life.waits, in) || (life.failed_wait && in(*life.failed_wait));
}

}  // namespace

void WaitGraph::Add(uint64_t process, const StandingWait& standing) {
  for (const AwaitedCall& call : standing.wait.calls()) {
    const Communicator* communicator = job_.find(call.communicator());
    Participant who = {process};
    if (communicator != nullptr || call.communicator() != 0) {
      if (communicator == nullptr || call.rank() < 0 || call.rank() >= communicator->size() ||
          !communicator->who(call.rank()) || communicator->who(call.rank())->process != process) {
        continue;
      }
      who = *communicator->who(call.rank());
      // Another thread has aborted the communicator, and the wait is about to fail.
      const Life& life = job_.life(process);
      if (communicator->left(call.rank()) && life.live() && !life.failed_wait) continue;
    }
    const bool own =
        IsTransfer(call.operation()) || (HasRoot(call.operation()) && call.rank() == call.peer());
    const auto [entry, fresh] =
        needs_.try_emplace({call.communicator(), call.operation(), call.sequence(),
                            own ? call.rank() : -1, call.peer(), call.tag(), call.connecting()});
    if (fresh) {
      entry->second = communicator == nullptr       ? RendezvousNeed(who)
                      : IsMeeting(call.operation()) ? MeetingNeed(*communicator, call)
                                                    : CallNeed(*communicator, call);
      // A rank of no known process may be under an agent that is not heard of, and doing well.
      const auto unseen = [&](const Missing& each) { return each.who.process == 0; };
      if (!job_.all_in_sight())
        entry->second.blind |= std::erase_if(entry->second.missing, unseen) > 0;
    }
    edges_.push_back({who, &standing, &call, &entry->second});
  }
}

Need WaitGraph::CallNeed(const Communicator& communicator, const AwaitedCall& call) {
  Need need;
  const bool transfer = IsTransfer(call.operation());
  if (transfer && (call.peer() < 0 || call.peer() >= communicator.size())) return {.blind = true};
  const proto::Call* record = communicator.Find(call);
  const Participant waiter = *communicator.who(call.rank());
  const int end = transfer ? call.peer() + 1 : communicator.size();
  for (int rank = transfer ? call.peer() : 0; rank < end; ++rank) {
    if (!communicator.who(rank)) {
      // PyTorch may connect only at the first call. Otherwise the rank joined out of sight.
      const Missing expected = Expected(communicator, rank, waiter);
      const bool unknown =
          expected.who.process == 0 || job_.life(expected.who.process).last_drop != 0;
      need.blind |= unknown;
      if (!unknown) need.missing.push_back(expected);
      continue;
    }
    const Participant who = *communicator.who(rank);
    const Life& life = job_.life(who.process);
    const std::optional<bool> made = communicator.Made(call, rank);
    // One that has left may still be making calls that are not recorded.
    const bool certain = DependsOn(call, record, rank) && !communicator.left(rank);
    if (!made || life.silent()) {
      need.blind = true;
    } else if (!*made) {
      need.missing.push_back({who, certain});
    } else if (const StandingWait* ahead = Ahead(life, call, rank)) {
      need.missing.push_back(
          {.who = who, .certain = certain, .behind = life.exit ? nullptr : ahead});
    } else {
      need.present.push_back(who);
    }
  }
  // Between two ranks, a call that has not ended can be waiting for nobody else.
  if (communicator.size() == 2 && need.missing.size() == 1 && communicator.who(1 - call.rank())) {
    need.missing.front().certain = !communicator.left(1 - call.rank());
  }
  // The thread waits only for the connection, and the call's GPU for the rest.
  for (int rank = transfer ? call.peer() : 0; call.connecting() && rank < end; ++rank) {
    if (!communicator.who(rank) || !communicator.Connects(call, rank)) continue;
    const auto missing = std::ranges::find(need.missing, *communicator.who(rank), &Missing::who);
    if (missing != need.missing.end()) missing->certain = false;
  }
  return need;
}

Need WaitGraph::MeetingNeed(const Communicator& communicator, const AwaitedCall& call) {
  Need need;
  const Participant waiter = *communicator.who(call.rank());
  // A meeting that is only presumed has no number.
  const auto same_meeting = [&](const AwaitedCall& other) {
    return other.operation() == call.operation() && other.communicator() == call.communicator() &&
           (other.sequence() == call.sequence() || other.sequence() == 0 || call.sequence() == 0);
  };
  for (int rank = 0; rank < communicator.size(); ++rank) {
    const std::optional<Participant>& who = communicator.who(rank);
    const Life& life = job_.life(who ? who->process : 0);
    const bool connecting = call.operation() == proto::CONNECT;
    if (!who && connecting) {
      need.missing.push_back(Expected(communicator, rank, waiter));
    } else if (!who || life.silent()) {
      need.blind = true;
    } else if (connecting || WaitsIn(life, same_meeting) ||
               communicator.Came(call, rank).value_or(false)) {
      need.present.push_back(*who);
    } else {
      // With no record to go by, the rank may be past the meeting.
      const bool known = communicator.Came(call, rank).has_value();
      need.missing.push_back(
          {.who = *who, .certain = known && !communicator.left(rank), .guessed = !known});
    }
  }
  return need;
}

Need WaitGraph::RendezvousNeed(Participant who) {
  Need need;
  const auto connecting = [](const AwaitedCall& call) {
    return call.operation() == proto::CONNECT;
  };
  for (int rank = 0; rank < job_.processes.world_size(); ++rank) {
    const Missing guess = rank == job_.processes.GlobalRank(who) ? Missing{who} : Guess(rank);
    if (WaitsIn(job_.life(guess.who.process), connecting)) {
      need.present.push_back(guess.who);
    } else {
      need.missing.push_back(guess);
    }
  }
  return need;
}

Missing WaitGraph::Expected(const Communicator& communicator, int rank, Participant waiter) {
  const bool listed = !communicator.listed_members().empty();
  const int global = communicator.GlobalRank(rank);
  const Communicator* world = job_.find(job_.processes.WorldOf(waiter));
  if (listed && world != nullptr && global >= 0 && global < world->size() && world->who(global)) {
    return {*world->who(global), /*certain=*/!world->left(global)};
  }
  if (listed || communicator.size() == job_.processes.world_size()) return Guess(global);
  return {.who = {0, static_cast<uint32_t>(global)}, .guessed = true};
}

Missing WaitGraph::Guess(int global_rank) {
  if (!guesses_) {
    guesses_ = job_.processes.GuessRanks(
        job_.processes.world_size(), [&](uint64_t process) { return job_.life(process).live(); });
  }
  const auto guess = guesses_->find(global_rank);
  const Participant unknown = {0, static_cast<uint32_t>(global_rank)};
  const bool found = guess != guesses_->end() && !job_.life(guess->second.process).closed;
  return {.who = found ? guess->second : unknown, .guessed = true};
}

Edges WaitGraph::Where(absl::FunctionRef<bool(const Edge&)> wanted) const {
  Edges found;
  for (const Edge& edge : edges_) {
    if (wanted(edge)) found.push_back(&edge);
  }
  return found;
}

void WaitGraph::Show(const Edges& edges, proto::Finding& finding) const {
  Edges ordered = edges;
  // The waits that are nearest to the culprits come first, since few are shown.
  std::set<int> culprits;
  for (const proto::RankLocation& at : finding.culprit_locations()) culprits.insert(at.rank());
  std::map<const Need*, bool> remote;
  for (const Edge* edge : edges) {
    const auto [entry, fresh] = remote.try_emplace(edge->need);
    if (!fresh) continue;
    entry->second = absl::c_none_of(edge->need->missing, [&](const Missing& each) {
      return culprits.contains(job_.processes.GlobalRank(each.who));
    });
  }
  std::ranges::stable_sort(ordered, {}, [&](const Edge* edge) {
    return std::tuple(!edge->overtaken(), remote.at(edge->need),
                      job_.processes.GlobalRank(edge->who));
  });
  std::map<std::tuple<const Need*, uint64_t>, proto::ShownWait*> alike;
  for (const Edge* edge : ordered) {
    const proto::Wait& wait = edge->standing->wait;
    if (finding.waits().empty()) finding.set_witness(edge->who.process);
    if (wait.step() >= 0 && (!finding.has_step() || wait.step() < finding.step())) {
      finding.set_step(wait.step());
    }
    proto::ShownWait*& shown = alike[{edge->need, wait.site()}];
    if (shown == nullptr) {
      if (finding.waits_size() == kMaxWaitsShown) continue;
      shown = finding.add_waits();
      shown->set_state(wait.state());
      const Communicator* communicator = job_.find(edge->call->communicator());
      if (const proto::Call* call = communicator ? communicator->Find(*edge->call) : nullptr) {
        *shown->mutable_call() = ShowCall(*call, job_.definitions,
                                          [&](int rank) { return communicator->GlobalRank(rank); });
      } else {
        shown->mutable_call()->mutable_signature()->set_operation(edge->call->operation());
        *shown->mutable_call()->mutable_site() = job_.definitions.site(wait.site());
      }
      for (const Missing& missing : edge->need->missing) {
        if (edge->overtaken()) break;
        (missing.behind != nullptr ? shown->mutable_not_started() : shown->mutable_absent())
            ->Add(job_.processes.GlobalRank(missing.who));
      }
      absl::c_sort(*shown->mutable_absent());
      absl::c_sort(*shown->mutable_not_started());
    }
    const int rank = job_.processes.GlobalRank(edge->who);
    if (shown->ranks().empty() || *shown->ranks().rbegin() != rank) shown->add_ranks(rank);
  }
}

Chain FollowChain(const Edges& roots, const Edges& edges) {
  std::multimap<Participant, const Edge*> leaving;
  for (const Edge* edge : edges) {
    if (edge->for_peer()) leaving.emplace(edge->who, edge);
  }

  Chain chain;
  std::set<Participant> reached;
  std::set<const Need*> followed;
  std::vector<Participant> pending;
  for (const Edge* root : roots) {
    pending.push_back(root->who);
    if (root->overtaken()) chain.edges.push_back(root);
  }
  while (!pending.empty()) {
    const Participant who = pending.back();
    pending.pop_back();
    if (!reached.insert(who).second) continue;
    if (!leaving.contains(who)) chain.far_ends.insert(who);
    for (auto [entry, end] = leaving.equal_range(who); entry != end; ++entry) {
      chain.edges.push_back(entry->second);
      if (!followed.insert(entry->second->need).second) continue;
      for (const Missing& missing : entry->second->need->missing) pending.push_back(missing.who);
    }
  }
  if (!chain.far_ends.empty() || reached.empty()) return chain;

  // Ranks that nobody waits for only hang off the cycle.
  chain.cycle = true;
  for (chain.far_ends = reached; true; chain.far_ends = reached) {
    reached.clear();
    followed.clear();
    for (const Edge* edge : chain.edges) {
      if (!chain.far_ends.contains(edge->who) || !followed.insert(edge->need).second) continue;
      for (const Missing& missing : edge->need->missing) reached.insert(missing.who);
    }
    if (reached == chain.far_ends) return chain;
  }
}

}  // namespace rankwatch
