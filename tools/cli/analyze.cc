#include <unistd.h>

#include <cstdio>
#include <memory>
#include <new>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "tools/cli/commands.h"
#include "watchdog/base/files.h"
#include "watchdog/base/host.h"
#include "watchdog/postmortem/dump_report.h"
#include "watchdog/postmortem/inputs.h"
#include "watchdog/postmortem/replay.h"
#include "watchdog/report/files.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/report/layout/markdown.h"
#include "watchdog/run/previous.h"
#include "watchdog/transport/channel.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch::cli {
namespace {

constexpr absl::Duration kFirstProgress = absl::Seconds(1), kProgressInterval = absl::Seconds(3);

constexpr OwnFile kTimeline = {
    .telltales = {R"({"displayTimeUnit":"ms","traceEvents":[)", R"({"args":{"name":"rank )"}};

struct Options {
  std::vector<std::string> paths;
  std::string out, timeline;
  bool markdown = false;
};

absl::StatusOr<proto::Report> MakeReport(const Options& options, Timeline* timeline) try {
  absl::Time next = absl::Now() + kFirstProgress;
  const Progress progress = [&](std::string_view work, size_t done, size_t total) {
    if (total == 0 || absl::Now() < next) return;
    next = absl::Now() + kProgressInterval;
    Say(absl::StrCat(work, ": ", 100 * done / total, "%"));
  };
  const absl::StatusOr<Inputs> inputs = Inputs::Find(options.paths);
  if (!inputs.ok()) return inputs.status();
  // Traces hold all that dumps do.
  if (!inputs->traces.empty()) return Replay(inputs->traces, timeline, progress);
  absl::StatusOr<DumpFiles> files = DumpFiles::Read(*inputs, progress);
  if (!files.ok()) return files.status();
  return ReportOnDumps(*std::move(files), timeline, progress);
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("these files need more memory than there is");
}

std::string_view AdviceFor(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kNotFound:
      return "; give a run's --out folder, or the folder of its Flight Recorder dumps";
    case absl::StatusCode::kDataLoss:
      return "; copy the files again, as binary";
    case absl::StatusCode::kResourceExhausted:
      return "; leave the largest files out";
    default:
      return "";
  }
}

int Analyze(const Options& options) {
  if (!IsFree(options.timeline) && !kTimeline.IsAt(options.timeline)) {
    return Refuse(options.timeline +
                  " exists, and is not a timeline of rankwatch's; choose another path");
  }
  AllowAllDescriptors();
  Timeline timeline;
  const absl::StatusOr<proto::Report> report =
      MakeReport(options, options.timeline.empty() ? nullptr : &timeline);
  if (!report.ok())
    return Refuse(absl::StrCat(report.status().message(), AdviceFor(report.status())));
  const std::string text =
      options.markdown ? RenderMarkdown(*report) : RenderText(*report, ColourFor(STDOUT_FILENO));
  std::fputs(text.c_str(), stdout);
  std::fflush(stdout);
  absl::Status status;
  if (!options.out.empty()) {
    status = MoveToPrevious(Earlier::kReport, options.out);
    if (status.ok()) status = WriteReportFiles(*report, options.out);
  }
  if (!options.timeline.empty())
    status.Update(ReplaceFile(options.timeline, timeline.Json(*report)));
  if (!status.ok()) return Refuse(absl::StrCat(status.message(), "; choose another path"));
  return HasError(*report) ? kFoundError : 0;
}

}  // namespace

void AddAnalyze(CLI::App& app, int& status) {
  const auto options = std::make_shared<Options>();
  CLI::App& command = *app.add_subcommand(
      "analyze", "Explain a dead job from its traces or its Flight Recorder dumps");
  command.footer("Example: rankwatch analyze /scratch/nccl-dumps --out=report");
  command.add_option("path", options->paths, "Files, folders of them, or a run's --out")
      ->required();
  command
      .add_option("--out", options->out, "Where to write report.html and the other report files")
      ->type_name("DIR");
  command
      .add_option("--timeline", options->timeline, "Where to write a timeline for ui.perfetto.dev")
      ->type_name("FILE");
  command.add_flag("--markdown", options->markdown, "Print Markdown, to paste into an issue");
  command.callback([options, &status] { status = Analyze(*options); });
}

}  // namespace rankwatch::cli
