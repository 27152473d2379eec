#include "watchdog/postmortem/logs/first_failure.h"

#include <csignal>
#include <map>
#include <set>
#include <string>
#include <tuple>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/findings/episodes.h"

namespace rankwatch::logs {
namespace {

using proto::Finding;

constexpr int kMaxExitsShown = 16, kMaxLocationsShown = 16;

bool IsOwn(const Traceback& traceback) {
  return !traceback.from_backend && !traceback.after_timeout;
}

// A watchdog aborts its own process, and a launcher terminates or kills the rest.
bool Crashed(const RankLog& log, bool timeouts) {
  if (!log.exit || !log.seen_first || log.timeout || log.traceback) return false;
  const int signal = log.exit->signal();
  const bool may_be_abort = signal == SIGABRT || (signal == 0 && !log.exit->has_status());
  return signal != SIGTERM && signal != SIGINT && signal != SIGHUP && !(may_be_abort && timeouts);
}

proto::ShownExit EndOf(const RankLog& log) {
  proto::ShownExit shown;
  if (log.exit) *shown.mutable_exit() = *log.exit;
  if (log.traceback) {
    shown.set_exception(log.traceback->exception);
    *shown.mutable_site() = log.traceback->site;
  }
  return shown;
}

// Messages often hold the rank, so only an exception's type counts.
auto Manner(const proto::ShownExit& end) {
  const bool raised = !end.exception().empty();
  return std::tuple(end.exception().substr(0, end.exception().find(':')), end.site().file(),
                    end.site().line(), raised ? 0 : end.exit().signal(),
                    raised ? 0 : end.exit().status());
}

// With the ranks that ended as `model` did.
Finding EndedLike(const RankLog& model, const Attempt& attempt, bool ranked) {
  Finding finding = NewFinding(Finding::RANK_EXITED, Finding::ERROR);
  finding.set_settled(true);
  finding.set_retry_can_help(!model.traceback);
  proto::ShownExit& end = *finding.add_exits() = EndOf(model);
  end.set_cause(true);
  for (const auto& [rank, log] : attempt.ranks) {
    const bool alike = (log.traceback || log.seen_first) && Manner(EndOf(log)) == Manner(end);
    if (ranked && alike && (!log.timeout || &log == &model)) end.add_ranks(rank);
  }
  return finding;
}

}  // namespace

std::optional<Finding> FirstFailure(const Attempt& attempt) {
  const bool timeouts = attempt.has_timeout() || attempt.watchdog_stuck;
  const RankLog* first = nullptr;
  for (const auto& [rank, log] : attempt.ranks) {
    if (!log.traceback || !IsOwn(*log.traceback)) continue;
    if (first == nullptr || log.traceback->order < first->traceback->order) first = &log;
  }
  RankLog unranked;
  if (const auto own = absl::c_find_if(attempt.unranked, IsOwn);
      first == nullptr && own != attempt.unranked.end()) {
    unranked.traceback = *own;
    first = &unranked;
  }
  for (const auto& [rank, log] : attempt.ranks) {
    // A traceback with no rank may be that of one which has only a status.
    if (first == nullptr && Crashed(log, timeouts) &&
        (!log.exit->has_status() || attempt.unranked.empty()))
      first = &log;
  }
  if (first == nullptr) return std::nullopt;
  Finding finding = EndedLike(*first, attempt, first != &unranked);
  finding.set_basis(Finding::FIRST);
  const auto& ranks = finding.exits(0).ranks();
  const bool everywhere =
      ranks.size() > 1 && ranks.size() == attempt.ranks.rbegin()->first + 1 && first->traceback;
  if (!everywhere) *finding.mutable_culprits() = ranks;
  ShowOtherEnds(attempt, finding);
  return finding;
}

std::optional<Finding> FailuresThatFollowed(const Attempt& attempt) {
  auto first = absl::c_find_if(
      attempt.ranks, [](const auto& entry) { return entry.second.traceback.has_value(); });
  if (first == attempt.ranks.end() && attempt.ended_by.empty()) {
    first =
        absl::c_find_if(attempt.ranks, [](const auto& entry) { return entry.second.seen_first; });
  }
  const bool ranked =
      first != attempt.ranks.end() && (first->second.traceback || attempt.unranked.empty());
  if (!ranked && attempt.unranked.empty()) return std::nullopt;
  Finding finding = EndedLike(
      ranked ? first->second : RankLog{.traceback = attempt.unranked.front()}, attempt, ranked);
  ShowOtherEnds(attempt, finding);
  return finding;
}

void ShowOtherEnds(const Attempt& attempt, Finding& finding) {
  std::set<int> shown;
  for (const proto::ShownExit& end : finding.exits())
    shown.insert(end.ranks().begin(), end.ranks().end());
  std::map<decltype(Manner({})), proto::ShownExit*> alike;
  for (const auto& [rank, log] : attempt.ranks) {
    if (log.pid != 0 && finding.culprit_locations_size() < kMaxLocationsShown &&
        absl::c_binary_search(finding.culprits(), rank)) {
      proto::RankLocation& at = *finding.add_culprit_locations();
      at.set_rank(rank);
      at.set_host(log.host);
      at.set_pid(log.pid);
    }
    if (shown.contains(rank) || (!log.exit && !log.traceback)) continue;
    proto::ShownExit*& end = alike[Manner(EndOf(log))];
    if (end == nullptr && finding.exits_size() < kMaxExitsShown)
      *(end = finding.add_exits()) = EndOf(log);
    if (end != nullptr) end->add_ranks(rank);
  }
}

}  // namespace rankwatch::logs
