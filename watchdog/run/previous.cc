#include "watchdog/run/previous.h"

#include <algorithm>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/files.h"
#include "watchdog/trace/format.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> TracesIn(const fs::path& folder) {
  std::vector<fs::path> traces;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder / "trace", error)) {
    if (absl::StrContains(entry.path().filename().string(), trace::kExtension)) {
      traces.push_back(entry.path());
    }
  }
  return traces;
}

bool Holds(Earlier what, const fs::path& folder) {
  return std::ranges::any_of(ReportFiles(),
                             [&](const OwnFile& file) { return file.IsIn(folder); }) ||
         (what == Earlier::kReportAndTraces && !TracesIn(folder).empty());
}

absl::Status Move(Earlier what, const fs::path& from, const fs::path& to) {
  fs::create_directories(to);
  for (const OwnFile& file : ReportFiles()) {
    if (!file.IsIn(from)) continue;
    const absl::StatusOr<fs::path> old = file.PathIn(from), fresh = file.PathIn(to);
    if (!old.ok() || !fresh.ok()) return fresh.status();
    fs::rename(*old, *fresh);
  }
  if (what == Earlier::kReport) return absl::OkStatus();
  for (const fs::path& trace : TracesIn(from)) {
    fs::create_directories(to / "trace");
    fs::rename(trace, to / "trace" / trace.filename());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MoveToPrevious(Earlier what, const fs::path& folder) try {
  if (!Holds(what, folder)) return absl::OkStatus();
  const fs::path previous = folder / "previous";
  int number = 1;
  while (!IsFree(previous / absl::StrCat(number))) ++number;
  absl::Status status;
  if (Holds(Earlier::kReportAndTraces, previous)) {
    status = Move(Earlier::kReportAndTraces, previous, previous / absl::StrCat(number));
  }
  return status.ok() ? Move(what, folder, previous) : status;
} catch (const fs::filesystem_error& error) {
  return absl::ErrnoToStatus(error.code().value(), "cannot write to " + folder.string());
}

}  // namespace rankwatch
