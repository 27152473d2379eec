#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "proto/transport.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/out_folder.h"
#include "tools/cli/replay.h"
#include "watchdog/report/files.h"
#include "watchdog/trace/format.h"

namespace rankwatch::cli {
namespace {

namespace fs = std::filesystem;

// A path is a trace, a folder of traces, or a run's --out folder.
absl::StatusOr<std::set<fs::path>> FindTraces(const std::vector<std::string>& paths) {
  std::set<fs::path> traces;
  for (const std::string& path : paths) {
    std::error_code error;
    const fs::path whole = fs::canonical(path, error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + path);
    bool found = !fs::is_directory(whole);
    if (found) traces.insert(whole);
    for (const fs::path& folder : {whole, whole / "trace"}) {
      for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
        if (entry.path().extension() != trace::kExtension) continue;
        traces.insert(entry.path());
        found = true;
      }
    }
    if (!found)
      return absl::NotFoundError(absl::StrCat("no ", trace::kExtension, " file in ", path));
  }
  return traces;
}

int Analyze(const std::vector<std::string>& paths, const std::string& out) {
  const auto traces = FindTraces(paths);
  if (!traces.ok()) return Refuse(traces.status().message());
  AllowAllDescriptors();
  const absl::StatusOr<proto::Report> report = Replay(*traces);
  if (!report.ok()) return Refuse(report.status().message());
  std::fputs(RenderText(*report, ColourFor(STDOUT_FILENO)).c_str(), stdout);
  if (!out.empty()) {
    absl::Status status = KeepEarlierReport(out);
    if (status.ok()) status = WriteReportFiles(*report, out);
    if (!status.ok()) return Refuse(status.message());
  }
  return HasError(*report) ? kFoundError : 0;
}

}  // namespace

void AddAnalyze(CLI::App& app, int& status) {
  const auto paths = std::make_shared<std::vector<std::string>>();
  const auto out = std::make_shared<std::string>();
  CLI::App& command = *app.add_subcommand("analyze", "Print the report for a job's traces");
  command.footer("Example: rankwatch analyze rankwatch-out/20260131-094500-node1-4242");
  command.add_option("path", *paths, "A trace, a folder of traces, or a run's --out")->required();
  command.add_option("--out", *out, "Where to write the report files too")->type_name("DIR");
  command.callback([paths, out, &status] { status = Analyze(*paths, *out); });
}

}  // namespace rankwatch::cli
