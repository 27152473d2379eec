#include "watchdog/analysis/whereabouts.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/communicator.h"
#include "watchdog/analysis/evidence.h"
#include "watchdog/analysis/wait_graph.h"

namespace rankwatch {
namespace {

using proto::Place;

constexpr size_t kMaxPlaces = 256;
constexpr int kMaxHosts = 4;

using Crowd = std::vector<Participant>;

Place::State StateOf(const Life& life) {
  if (life.gone()) return Place::ENDED;
  if (life.silent()) return Place::SILENT;
  const auto holds = [](const StandingWait& standing) { return Holds(standing.wait); };
  return absl::c_any_of(life.waits, holds) ? Place::WAITING : Place::RUNNING;
}

// The smallest crowds come first, since a rank that is by itself is the one to look at.
std::vector<Crowd> Gather(const JobContext& job, const Habits& habits) {
  std::map<std::tuple<Place::State, uint64_t, uint64_t, int, int, int>, Crowd> alike;
  for (const auto& [process, life] : job.lives) {
    for (const Participant who : job.processes.RanksOf(process)) {
      const Habits::LastCall last = habits.last_call(who);
      alike[{StateOf(life), last.communicator, last.sequence, last.operation, last.peer,
             IsTransfer(last.operation) ? last.rank : 0}]
          .push_back(who);
    }
  }
  std::vector<Crowd> crowds;
  for (auto& [place, crowd] : alike) {
    std::ranges::sort(crowd, {}, [&](Participant who) { return job.processes.GlobalRank(who); });
    crowds.push_back(std::move(crowd));
  }
  std::ranges::sort(crowds, {}, [&](const Crowd& crowd) {
    return std::pair(crowd.size(), job.processes.GlobalRank(crowd.front()));
  });
  return crowds;
}

void ShowLastCall(const Habits::LastCall& last, const JobContext& job, proto::ShownCall& shown) {
  proto::AwaitedCall call;
  call.set_rank(last.rank);
  call.set_operation(last.operation);
  call.set_sequence(last.sequence);
  call.set_peer(last.peer);
  call.set_tag(last.tag);
  const Communicator* communicator = job.find(last.communicator);
  if (const proto::Call* record = communicator ? communicator->Find(call) : nullptr) {
    shown = ShowCall(*record, job.definitions,
                     [&](int rank) { return communicator->GlobalRank(rank); });
  } else {
    shown.mutable_signature()->set_operation(last.operation);
  }
}

Place Describe(const Crowd& crowd, const JobContext& job, const Habits& habits, absl::Time now) {
  Place place;
  place.set_state(StateOf(job.life(crowd.front().process)));
  if (const Habits::LastCall last = habits.last_call(crowd.front()); last.communicator != 0) {
    ShowLastCall(last, job, *place.mutable_last_call());
  }
  for (const Participant who : crowd) {
    const proto::RankLocation at = job.processes.Locate(who);
    place.add_ranks(at.rank());
    if (place.hosts_size() < kMaxHosts && !absl::c_linear_search(place.hosts(), at.host())) {
      place.add_hosts(at.host());
    }
    const absl::Duration idle = now - job.life(who.process).last_progress.value_or(now);
    place.set_idle_seconds(std::max(place.idle_seconds(), absl::ToDoubleSeconds(idle)));
  }
  return place;
}

// One from each crowd in turn.
std::set<uint64_t> ToAsk(const std::vector<Crowd>& crowds, const JobContext& job) {
  std::set<uint64_t> processes;
  for (size_t turn = 0; turn < StackBook::kMaxAskedAtOnce; ++turn) {
    for (const Crowd& crowd : crowds) {
      if (turn < crowd.size() && job.life(crowd[turn].process).live() &&
          processes.size() < StackBook::kMaxAskedAtOnce) {
        processes.insert(crowd[turn].process);
      }
    }
  }
  return processes;
}

}  // namespace

proto::Whereabouts FindWhereabouts(const JobContext& job, const Habits& habits, StackBook& stacks,
                                   absl::Time now, std::optional<absl::Time> stacks_since) {
  proto::Whereabouts whereabouts;
  const std::vector<Crowd> crowds = Gather(job, habits);
  for (size_t i = 0; i < crowds.size(); ++i) {
    if (i < kMaxPlaces) {
      *whereabouts.add_places() = Describe(crowds[i], job, habits, now);
    } else {
      whereabouts.set_ranks_left_out(whereabouts.ranks_left_out() + crowds[i].size());
    }
  }

  WaitGraph graph(job);
  for (const auto& [process, life] : job.lives) {
    for (const StandingWait& standing : life.waits) {
      if (life.live()) graph.Add(process, standing);
    }
  }
  proto::Finding shown;
  graph.Show(graph.Where([](const Edge& edge) { return edge.for_peer() || edge.held(); }), shown);
  if (stacks_since) {
    const std::set<uint64_t> processes = ToAsk(crowds, job);
    whereabouts.set_stacks_pending(!stacks.Collect(processes, *stacks_since, now));
    stacks.Show(processes, *stacks_since, job.processes, shown);
  }
  whereabouts.mutable_waits()->Swap(shown.mutable_waits());
  whereabouts.mutable_stacks()->Swap(shown.mutable_stacks());
  whereabouts.mutable_stack_problems()->Swap(shown.mutable_stack_problems());
  return whereabouts;
}

}  // namespace rankwatch
