#include "watchdog/analysis/model/rank_places.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/calls/communicator.h"
#include "watchdog/analysis/calls/shown_calls.h"
#include "watchdog/analysis/model/wait_graph.h"

namespace rankwatch {
namespace {

using proto::Place;

constexpr size_t kMaxPlaces = 256;
constexpr int kMaxHosts = 4;

using AlikeRanks = std::vector<Participant>;  // Ranks that are at one place.

Place::State StateOf(const Life& life) {
  if (life.gone()) return Place::ENDED;
  if (life.silent()) return Place::SILENT;
  const auto holds = [](const StandingWait& standing) { return Holds(standing.wait); };
  return absl::c_any_of(life.waits, holds) ? Place::WAITING : Place::RUNNING;
}

// The smallest groups come first, since a rank that is by itself is the one to look at.
std::vector<AlikeRanks> Gather(const JobModel& job) {
  std::map<std::tuple<Place::State, uint64_t, uint64_t, int, int, int>, AlikeRanks> alike;
  for (const auto& [process, life] : job.lives) {
    for (const Participant who : job.processes.RanksOf(process)) {
      const CallHistory::LastCall last = job.history.last_call(who);
      alike[{StateOf(life), last.communicator, last.sequence, last.operation, last.peer,
             IsTransfer(last.operation) ? last.rank : 0}]
          .push_back(who);
    }
  }
  std::vector<AlikeRanks> groups;
  for (auto& [place, group] : alike) {
    std::ranges::sort(group, {}, [&](Participant who) { return job.processes.GlobalRank(who); });
    groups.push_back(std::move(group));
  }
  std::ranges::sort(groups, {}, [&](const AlikeRanks& group) {
    return std::pair(group.size(), job.processes.GlobalRank(group.front()));
  });
  return groups;
}

void ShowLastCall(const CallHistory::LastCall& last, const JobModel& job, proto::ShownCall& shown) {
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

Place Describe(const AlikeRanks& group, const JobModel& job, absl::Time now) {
  Place place;
  place.set_state(StateOf(job.life(group.front().process)));
  if (const CallHistory::LastCall last = job.history.last_call(group.front());
      last.communicator != 0) {
    ShowLastCall(last, job, *place.mutable_last_call());
  }
  for (const Participant who : group) {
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

// One from each group in turn.
std::set<uint64_t> ToAsk(const std::vector<AlikeRanks>& groups, const JobModel& job) {
  std::set<uint64_t> processes;
  for (size_t turn = 0; turn < StackCollector::kMaxAskedAtOnce; ++turn) {
    for (const AlikeRanks& group : groups) {
      if (turn < group.size() && job.life(group[turn].process).live() &&
          processes.size() < StackCollector::kMaxAskedAtOnce) {
        processes.insert(group[turn].process);
      }
    }
  }
  return processes;
}

}  // namespace

proto::RankPlaces FindRankPlaces(const JobModel& job, StackCollector& stacks, absl::Time now,
                                 std::optional<absl::Time> stacks_since) {
  proto::RankPlaces places;
  const std::vector<AlikeRanks> groups = Gather(job);
  for (size_t i = 0; i < groups.size(); ++i) {
    if (i < kMaxPlaces) {
      *places.add_places() = Describe(groups[i], job, now);
    } else {
      places.set_ranks_left_out(places.ranks_left_out() + groups[i].size());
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
    const std::set<uint64_t> processes = ToAsk(groups, job);
    places.set_stacks_pending(!stacks.Collect(processes, *stacks_since, now));
    stacks.Show(processes, *stacks_since, job.processes, shown);
  }
  places.mutable_waits()->Swap(shown.mutable_waits());
  places.mutable_stacks()->Swap(shown.mutable_stacks());
  places.mutable_stack_problems()->Swap(shown.mutable_stack_problems());
  return places;
}

}  // namespace rankwatch
