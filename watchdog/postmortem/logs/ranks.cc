#include "watchdog/postmortem/logs/ranks.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"

namespace rankwatch::logs {
namespace {

constexpr size_t kMaxWorkersPerNode = 64;

bool Failed(const RankLog& log) { return log.exit && log.exit->status() > 0; }

// The global rank of the launcher's first worker, if the log is of one launcher.
std::optional<int> FirstRank(const Attempt& attempt) {
  if (attempt.first_ranks.size() > 1 || attempt.launchers.size() > 1) return std::nullopt;
  if (!attempt.first_ranks.empty()) return *attempt.first_ranks.begin();
  const bool fit =
      attempt.ranks.empty() || attempt.ranks.rbegin()->first < std::ssize(attempt.worker_pids);
  return fit ? std::optional(0) : std::nullopt;
}

void AddLaunchersRanks(Attempt& attempt, std::optional<int> first) {
  for (int rank = 0; rank < attempt.size; ++rank) attempt.ranks[rank];
  if (!attempt.under_torchrun && !attempt.has_timeout()) {
    for (const auto& [task, exit] : attempt.tasks_killed) {
      attempt.ranks[task].exit = exit;
      attempt.ranks[task].seen_first = true;
    }
  }
  if (!first || attempt.worker_pids.size() > kMaxWorkersPerNode) return;
  for (int local = 0; local < std::ssize(attempt.worker_pids); ++local)
    attempt.ranks[*first + local];
  if (!attempt.failed_local_rank || !attempt.first_ranks.empty()) return;
  RankLog& failed = attempt.ranks[*first + attempt.failed_local_rank->first];
  failed.exit = attempt.failed_local_rank->second;
  failed.seen_first = true;
}

// If every traceback is alike, each rank that failed without one has had it.
void AssignByExits(Attempt& attempt) {
  std::vector<RankLog*> failed;
  for (auto& [rank, log] : attempt.ranks) {
    if (Failed(log) && !log.traceback) failed.push_back(&log);
  }
  std::vector<Traceback>& unranked = attempt.unranked;
  if (failed.empty() || unranked.size() < failed.size()) return;
  const bool alike = absl::c_all_of(
      unranked, [&](const Traceback& each) { return each.exception == unranked[0].exception; });
  if (!alike) return;
  for (RankLog* log : failed) log->traceback = unranked.back();
  unranked.clear();
}

void ShareQuotedErrors(Attempt& attempt) {
  std::map<int, const RankLog*> models;
  for (const auto& [rank, log] : attempt.ranks) {
    if (log.failed_like && log.traceback && log.traceback->fate == Traceback::kUncaught)
      models.emplace(*log.failed_like, &log);
  }
  for (auto& [rank, log] : attempt.ranks) {
    const auto model = models.find(log.failed_like.value_or(-1));
    if (model == models.end()) continue;
    log.traceback = model->second->traceback;
    if (!log.timeout) log.timeout = model->second->timeout;
  }
}

}  // namespace

void AssignRanks(Attempt& attempt) {
  const std::optional<int> first = FirstRank(attempt);
  AddLaunchersRanks(attempt, first);

  std::vector<Traceback>& unranked = attempt.unranked;
  std::erase_if(unranked, [&](const Traceback& each) {
    const Writer& writer = each.writer;
    const std::optional<int> rank = writer.rank                  ? writer.rank
                                    : writer.local_rank && first ? *first + *writer.local_rank
                                    : attempt.under_torchrun     ? std::nullopt
                                                                 : writer.task;
    if (!rank) return false;
    std::optional<Traceback>& kept = attempt.ranks[*rank].traceback;
    const bool says_more =
        kept && kept->site.line() == 0 && kept->exception == each.exception && each.site.line() > 0;
    if (says_more) kept->site = each.site;
    if (!kept || kept->fate == Traceback::kPrinted) kept = each;
    return true;
  });
  ShareQuotedErrors(attempt);

  // One that something caught counts only as the last words of a rank that then failed.
  const auto printed = [](const Traceback& each) { return each.fate == Traceback::kPrinted; };
  const bool unexplained = absl::c_any_of(attempt.ranks, [](const auto& entry) {
    return Failed(entry.second) && !entry.second.traceback;
  });
  if (!unexplained && !attempt.first_ranks.empty()) {
    unranked.clear();
  } else if (unexplained && !unranked.empty() && absl::c_all_of(unranked, printed)) {
    const std::string last = unranked.back().exception;
    std::erase_if(unranked, [&](const Traceback& each) { return each.exception != last; });
  } else {
    std::erase_if(unranked, printed);
  }
  AssignByExits(attempt);
  for (auto& [rank, log] : attempt.ranks) {
    if (!log.traceback || Failed(log) || log.traceback->fate == Traceback::kUncaught) continue;
    if (printed(*log.traceback) || log.exit || log.timeout) log.traceback.reset();
  }
}

}  // namespace rankwatch::logs
