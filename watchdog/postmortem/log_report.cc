#include "watchdog/postmortem/log_report.h"

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/analysis/analysis.h"
#include "watchdog/base/files.h"
#include "watchdog/postmortem/input_file.h"
#include "watchdog/postmortem/logs/first_failure.h"
#include "watchdog/postmortem/logs/ranks.h"
#include "watchdog/postmortem/logs/reader.h"
#include "watchdog/postmortem/logs/timeouts.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch {
namespace {

using logs::Attempt;
using logs::Attempts;
using proto::Finding;

// torchrun's --log-dir has ID/attempt_N/LOCAL_RANK/stderr.log.
std::optional<int> AttemptInName(const std::string& path) {
  static const logs::Pattern kAttempt(R"(attempt_(\d{1,6})/\d+/[^/]+$)");
  std::optional<int> attempt;
  RE2::PartialMatch(path, kAttempt, &attempt);
  return attempt;
}

void LabelByName(const std::string& path, Attempt& attempt) {
  static const logs::Pattern kName(
      R"((?i)rank[_.=-]?(\d{1,5})(?:\D[^/]*)?$|attempt_\d+/(\d{1,4})/[^/]+$)");
  std::optional<int> rank, local_rank;
  if (!RE2::PartialMatch(path, kName, &rank, &local_rank) || (rank && attempt.under_torchrun))
    return;
  for (logs::Traceback& each : attempt.unranked) {
    each.writer.rank = rank;
    each.writer.local_rank = local_rank;
  }
}

absl::StatusOr<Attempts> ReadOneLog(const std::string& path) {
  const absl::StatusOr<InputFile> file = InputFile::Open(path);
  if (!file.ok()) return file.status();
  absl::StatusOr<Attempts> attempts = logs::ReadLog(*file);
  absl::Status status = file->status();
  status.Update(attempts.status());
  if (!status.ok()) return CannotUse(path, status);
  LabelByName(path, attempts->first);
  LabelByName(path, attempts->last);
  return attempts;
}

std::optional<Finding> FindingOf(Attempt& attempt) {
  logs::AssignRanks(attempt);
  std::optional<Finding> finding = logs::FirstFailure(attempt);
  if (finding) return finding;
  finding = logs::ExplainTimeouts(attempt);
  if (!finding) return logs::FailuresThatFollowed(attempt);
  logs::ShowOtherEnds(attempt, *finding);
  return finding;
}

absl::Status NothingFound(const Attempt& attempt) {
  if (attempt.ended_by.empty()) {
    return absl::FailedPreconditionError(
        "found no failure in the log. It was searched for the timeouts of PyTorch's watchdog, "
        "Python's tracebacks, and "
        "the exits that torchrun and srun report. Most of these go to standard error, which may be "
        "in another file");
  }
  return absl::FailedPreconditionError(
      absl::StrCat("the log shows only that the job was ended from outside (", attempt.ended_by,
                   "), with no timeout, traceback or crash before that. If it hangs again, run "
                   "`rankwatch inspect` while it does"));
}

}  // namespace

absl::StatusOr<Attempts> ReadLogs(const std::vector<std::filesystem::path>& paths,
                                  const Progress& progress) {
  std::optional<int> latest;
  for (const std::filesystem::path& path : paths) latest = std::max(latest, AttemptInName(path));
  Attempts all;
  for (size_t i = 0; i < paths.size(); ++i) {
    progress("reading logs", i, paths.size());
    const std::optional<int> number = AttemptInName(paths[i]);
    if (number && number != latest && number != 0) continue;
    absl::StatusOr<Attempts> more = ReadOneLog(paths[i]);
    if (!more.ok()) return more.status();
    if (number && number != latest) std::swap(more->first, more->last);
    if (all.last.Contradicts(more->last)) {
      return absl::InvalidArgumentError(absl::StrCat(
          "these are logs of two jobs: a rank ends as one process in ", paths[i].string(),
          " and as another in a file before it. Name the files of one job only"));
    }
    all.count = std::max({all.count, more->count, latest.value_or(-1) + 1});
    all.first.Merge(std::move(more->first));
    all.last.Merge(std::move(more->last));
  }
  return all;
}

absl::StatusOr<proto::Report> ReportOnLogs(Attempts attempts) {
  std::optional<Finding> last = FindingOf(attempts.last), first = FindingOf(attempts.first);
  if (!last && !first) return NothingFound(attempts.last);
  proto::Report report;
  report.set_format(kReportFormat);
  report.set_from_logs(true);
  report.set_attempt(std::max(attempts.count - 1, 0));
  const auto& ranks = (last ? attempts.last : attempts.first).ranks;
  report.set_ranks_seen(static_cast<int>(ranks.size()));
  report.set_world_size(ranks.empty() ? 0 : ranks.rbegin()->first + 1);
  if (last) *report.add_findings() = *std::move(last);
  if (first) {
    first->set_severity(Finding::WARNING);
    first->set_of_first_attempt(true);
    *report.add_findings() = *std::move(first);
  }
  if (attempts.count > 2)
    report.add_unchecked(Count(attempts.count - 2, "attempt") + " between the first and the last");
  if (attempts.last.lines_left_out) {
    report.add_unchecked("the lines that Ray left out as repeats, which RAY_DEDUP_LOGS=0 keeps");
  }
  Explain(report);
  return report;
}

void AddLogs(Attempts attempts, proto::Report& of_dumps) {
  Attempt attempt = attempts.last;
  const absl::StatusOr<proto::Report> of_logs = ReportOnLogs(std::move(attempts));
  if (!of_logs.ok() || !HasError(*of_logs)) return;
  logs::AssignRanks(attempt);
  const Finding& logged = of_logs->findings(0);
  if (of_dumps.ranks_seen() == of_dumps.world_size() &&
      of_logs->world_size() > of_dumps.world_size() && HasError(of_dumps)) {
    return of_dumps.add_unchecked(
        "the log, which has more ranks than the dumps, and may be of another job");
  }
  const auto timed_out = [&](int rank) {
    return absl::c_binary_search(of_dumps.findings(0).more_silent(), rank) &&
           attempt.ranks.contains(rank) && attempt.ranks.at(rank).timeout;
  };
  // The dumps blame a rank for having none only as a last resort.
  if (!HasError(of_dumps) || absl::c_any_of(of_dumps.findings(0).culprits(), timed_out)) {
    *of_dumps.mutable_findings() = of_logs->findings();
    of_dumps.clear_places();
  } else if (logged.kind() == Finding::RANK_EXITED && logged.basis() == Finding::FIRST &&
             !IsMismatch(of_dumps.findings(0))) {
    *of_dumps.add_findings() = logged;
    auto& findings = *of_dumps.mutable_findings();
    std::rotate(findings.pointer_begin(), findings.pointer_end() - 1, findings.pointer_end());
  } else {
    of_dumps.mutable_findings(0)->clear_culprit_locations();
    logs::ShowOtherEnds(attempt, *of_dumps.mutable_findings(0));
  }
  of_dumps.set_from_logs(true);
}

}  // namespace rankwatch
