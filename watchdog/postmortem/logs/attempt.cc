#include "watchdog/postmortem/logs/attempt.h"

#include "absl/algorithm/container.h"

namespace rankwatch::logs {

bool Attempt::has_timeout() const {
  return absl::c_any_of(ranks, [](const auto& entry) { return entry.second.timeout.has_value(); });
}

bool Attempt::Contradicts(const Attempt& other) const {
  const auto share = [](const std::set<int>& ours, const std::set<int>& theirs) {
    return absl::c_any_of(theirs, [&](int each) { return ours.contains(each); });
  };
  return share(first_ranks, other.first_ranks) && !share(worker_pids, other.worker_pids);
}

void Attempt::Merge(Attempt other) {
  for (auto& [rank, theirs] : other.ranks) {
    RankLog& ours = ranks[rank];
    if (!ours.timeout) ours.timeout = std::move(theirs.timeout);
    if (!ours.traceback || (theirs.traceback && theirs.traceback->fate > ours.traceback->fate)) {
      ours.traceback = std::move(theirs.traceback);
    }
    ours.groups.merge(theirs.groups);
    if (!ours.failed_like) ours.failed_like = theirs.failed_like;
    if (ours.exit) continue;
    ours.exit = std::move(theirs.exit);
    ours.seen_first = theirs.seen_first;
    ours.host = std::move(theirs.host);
    ours.pid = theirs.pid;
  }
  for (Traceback& each : other.unranked) {
    if (unranked.size() < kMaxUnranked) unranked.push_back(std::move(each));
  }
  tasks_killed.merge(other.tasks_killed);
  if (size == 0) size = other.size;
  under_torchrun |= other.under_torchrun;
  launchers.merge(other.launchers);
  worker_pids.merge(other.worker_pids);
  first_ranks.merge(other.first_ranks);
  if (!failed_local_rank) failed_local_rank = std::move(other.failed_local_rank);
  watchdog_stuck |= other.watchdog_stuck;
  lines_left_out |= other.lines_left_out;
  if (ended_by.empty()) ended_by = std::move(other.ended_by);
}

}  // namespace rankwatch::logs
