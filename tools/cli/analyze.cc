#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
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
#include "watchdog/postmortem/file_report.h"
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
  Unpacked unpacked;
  const absl::StatusOr<Inputs> inputs = Inputs::Find(options.paths, unpacked);
  absl::StatusOr<proto::Report> report =
      inputs.ok() ? ReportOnFiles(*inputs, timeline, progress) : inputs.status();
  if (report.ok()) return report;
  return absl::Status(report.status().code(), unpacked.Shown(report.status().message()));
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError("these files need more memory than there is");
}

std::string_view AdviceFor(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kNotFound:
      return "; give a job's logs, its Flight Recorder dumps, or a run's --out folder";
    case absl::StatusCode::kDataLoss:
      return "; copy the files again, as binary";
    case absl::StatusCode::kResourceExhausted:
      return "; leave the largest files out";
    default:
      return "";
  }
}

// The newest entry of the folder whose name starts so.
std::string Newest(const std::filesystem::path& folder, std::string_view start) {
  std::pair<std::filesystem::file_time_type, std::string> newest = {
      std::filesystem::file_time_type::min(), ""};
  std::error_code error, ignored;
  for (std::filesystem::directory_iterator entry(folder, error); entry != std::default_sentinel;
       entry.increment(error)) {
    if (entry->path().filename().string().starts_with(start))
      newest = std::max(newest, {entry->last_write_time(ignored), entry->path()});
  }
  return newest.second;
}

int OfferPaths() {
  std::string offers;
  if (const std::string run = Newest("rankwatch-out", ""); !run.empty()) {
    absl::StrAppend(&offers, ". The latest run here: rankwatch analyze ", run);
  }
  const std::string home = Variable("XDG_CACHE_HOME").empty() ? Variable("HOME") + "/.cache"
                                                              : Variable("XDG_CACHE_HOME");
  for (const auto& [folder, start] :
       {std::pair(home + "/torch", "comm_lib_trace_rank_"), {"/tmp", "nccl_trace_rank_"}}) {
    if (Newest(folder, start).empty()) continue;
    absl::StrAppend(&offers, ". Dumps in PyTorch's default place: rankwatch analyze ", folder, "/",
                    start, "*");
  }
  return Refuse("name a job's logs, its Flight Recorder dumps, or a run's --out folder" + offers);
}

int Analyze(Options options) {
  if (options.paths.empty()) {
    struct stat input = {};
    const bool piped =
        fstat(STDIN_FILENO, &input) == 0 && (S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode));
    if (!piped) return OfferPaths();
    options.paths = {"-"};
  }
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
      "analyze", "Explain a dead job from its logs, Flight Recorder dumps or traces");
  command.footer("Example: rankwatch analyze slurm-4242.out --out=report");
  command.add_option(
      "path", options->paths,
      "Files, folders or archives of them, a run's --out, or - for a log on standard input");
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
