#include "watchdog/postmortem/file_report.h"

#include <filesystem>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "watchdog/base/printable.h"
#include "watchdog/inspect/inspection_files.h"
#include "watchdog/inspect/verdict.h"
#include "watchdog/postmortem/dump_report.h"
#include "watchdog/postmortem/log_report.h"
#include "watchdog/postmortem/replay.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {
namespace {

void NotePassedOver(size_t count, std::string_view kind, const std::filesystem::path& example,
                    proto::Report& report) {
  report.add_unchecked(Printable(absl::StrCat(Count(count, kind), count > 1 ? ", such as " : ", ",
                                              example.filename().string(),
                                              ", which `analyze` reads if named alone")));
}

absl::StatusOr<proto::Report> ReportOnInspections(const std::vector<std::filesystem::path>& paths) {
  const absl::StatusOr<proto::Inspection> inspection = inspect::ReadInspections(paths);
  if (!inspection.ok()) return inspection.status();
  return inspect::ReportOn(*inspection);
}

absl::StatusOr<proto::Report> ReportOnUnwatched(const Inputs& inputs,
                                                absl::StatusOr<DumpFiles> files, Timeline* timeline,
                                                const Progress& progress) {
  if (!files.ok() && inputs.logs.empty()) return files.status();
  absl::StatusOr<logs::Attempts> attempts = ReadLogs(inputs.logs, progress);
  if (files.ok()) {
    absl::StatusOr<proto::Report> report = ReportOnDumps(*std::move(files), timeline, progress);
    if (!report.ok()) return report;
    if (attempts.ok()) {
      AddLogs(*std::move(attempts), *report);
    } else {
      report->add_unchecked(
          Printable(absl::StrCat("the logs (", attempts.status().message(), ")")));
    }
    return report;
  }
  if (!attempts.ok()) return attempts.status();
  absl::StatusOr<proto::Report> report = ReportOnLogs(*std::move(attempts));
  // A file that only starts like a dump, as any pickle does, should not hide the logs beside it.
  const bool refused = !absl::IsNotFound(files.status());
  if (!report.ok()) return refused ? files.status() : report.status();
  report->set_job(inputs.logs[0] == "-" ? "on standard input"
                                        : Printable(inputs.logs[0].filename().string()));
  if (refused) report->add_unchecked(Printable(files.status().message()));
  return report;
}

}  // namespace

absl::StatusOr<proto::Report> ReportOnFiles(const Inputs& inputs, Timeline* timeline,
                                            const Progress& progress) {
  absl::StatusOr<DumpFiles> files = DumpFiles::Read(inputs, progress);
  const bool watched = !inputs.traces.empty(), inspected = !watched && !inputs.inspections.empty();
  absl::StatusOr<proto::Report> report;
  if (watched || inspected) {
    report = watched ? Replay(inputs.traces, timeline, progress)
                     : ReportOnInspections(inputs.inspections);
    if (!report.ok()) return report;
    if (files.ok())
      NotePassedOver(files->dumps.size(), "Flight Recorder dump", files->dumps[0].file, *report);
    if (watched && !inputs.inspections.empty())
      NotePassedOver(inputs.inspections.size(), "inspection", inputs.inspections[0], *report);
    if (!inputs.logs.empty()) NotePassedOver(inputs.logs.size(), "log", inputs.logs[0], *report);
  } else {
    report = ReportOnUnwatched(inputs, std::move(files), timeline, progress);
  }
  if (report.ok() && !inputs.unopened.empty())
    NotePassedOver(inputs.unopened.size(), "archive", inputs.unopened[0], *report);
  return report;
}

}  // namespace rankwatch
