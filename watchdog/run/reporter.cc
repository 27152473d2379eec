#include "watchdog/run/reporter.h"

#include "absl/strings/str_cat.h"
#include "watchdog/analysis/analysis.h"
#include "watchdog/report/files.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/report/layout/evidence_phrases.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

constexpr std::string_view kNoRanks =
    "saw no rank, so nothing was checked. Ranks are hidden if NCCL is linked statically or called "
    "through dlsym or ctypes, if they run on another machine, in a container or as another user, "
    "if a script replaces LD_PRELOAD or PYTHONPATH, or if Python runs with -I, -E or -S. Put "
    "`rankwatch run --` directly before the program that starts them on each machine";

constexpr std::string_view kSomeRanks =
    "; the rest have not started or are out of sight. Agents on several machines find each other "
    "through a shared --out, or a --coordinator with the same job name and job key";

}  // namespace

void Reporter::Watching(int ranks_seen, int world_size) {
  Say(absl::StrCat("watching ", ranks_seen, " of ", Count(world_size, "rank"),
                   ranks_seen < world_size ? kSomeRanks : ""));
}

void Reporter::Trouble(const std::string& message) { Say(message); }

proto::Report Reporter::Write(proto::Report report) {
  report.set_format(kReportFormat);
  Explain(report);
  written_ = folder_.ok() ? folder_->WriteReport(report) : folder_.status();
  return report;
}

void Reporter::Tell(const proto::Report& found, bool last) {
  const proto::Report report = Write(found);
  for (const proto::Finding& finding : report.findings()) {
    if (!finding.settled() && !last) continue;
    const bool fresh = told_.emplace(finding.id(), finding.kind(), finding.severity()).second;
    const bool resolved = finding.resolved() && told_resolved_.insert(finding.id()).second;
    if (fresh) Show(finding);
    if (resolved && !fresh) Say(absl::StrCat("resolved: ", finding.summary()));
  }
}

void Reporter::Finish(proto::Report report, const absl::Status& traced) {
  if (report.stopped()) ResetTerminal();
  const bool blind = report.ranks_seen() == 0 && report.unchecked().empty() && !report.stopped();
  if (blind) report.add_unchecked("everything, since no rank was seen");
  Tell(report, /*last=*/true);
  Explain(report);

  // The job's own output may have scrolled the findings away.
  for (const proto::Finding& finding : report.findings()) {
    if (!finding.resolved()) Say(RenderHeadline(finding));
  }
  for (const std::string& rescue : RescuePhrases(report)) Say(rescue);
  std::string line =
      blind ? std::string(kNoRanks)
            : absl::StrCat(report.stopped() ? "stopped the job; " : "", RenderTotals(report));
  if (!written_.ok()) {
    absl::StrAppend(&line, ". The report", traced.ok() ? " is" : " and the trace are",
                    " lost, which left no call unchecked: ", written_.message());
  } else if (!traced.ok()) {
    absl::StrAppend(&line, ". The trace ends early: ", traced.message());
  }
  Say(line);
  if (written_.ok() && !report.findings().empty()) {
    Say(absl::StrCat("the report is in ", kReportText.PathIn(path_).value_or(path_).string()));
  }
}

}  // namespace rankwatch
