#include "watchdog/postmortem/inputs.h"

#include <map>
#include <set>
#include <system_error>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "re2/re2.h"
#include "watchdog/inspect/inspection_files.h"
#include "watchdog/postmortem/flight/dump.h"
#include "watchdog/postmortem/input_file.h"
#include "watchdog/report/files.h"
#include "watchdog/trace/format.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

constexpr size_t kStartBytes = 512;

std::string StartOf(const fs::path& path) {
  std::string start;
  if (const auto file = InputFile::Open(path); file.ok()) file->ReadUpTo(kStartBytes, start);
  return start;
}

bool NamedLikeLog(const fs::path& path) {
  static const RE2 kName(
      R"((?i)(^|[^a-z])(logs?|out|err|txt|stdout|stderr|output|slurm|[oe]\d+)([^a-z]|$)|workerlog)",
      RE2::Latin1);
  return RE2::PartialMatch(path.filename().string(), kName) && !kReportText.IsAt(path);
}

// A checkpoint is a zip file too.
bool NamedLikeArchive(const fs::path& path) {
  static const RE2 kName(R"(\.(zip|tgz|tar(\.\w+)?)$)", RE2::Latin1);
  return RE2::PartialMatch(path.string(), kName);
}

class Search {
 public:
  explicit Search(Unpacked& unpacked) : unpacked_(unpacked) {}

  absl::Status AddNamed(const fs::path& path) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + path.string());
    if (fs::is_directory(status)) return AddFolder(path.lexically_normal());
    if (!fs::is_regular_file(status)) {
      return absl::InvalidArgumentError(
          path.string() + " is neither a file nor a folder; give a log on standard input with -");
    }
    if (const auto file = InputFile::Open(path); !file.ok()) return file.status();
    if (Unpacked::IsArchive(StartOf(path))) return AddArchive(path);
    files_[path.lexically_normal()] = true;
    return absl::OkStatus();
  }

  // A folder may hold a data set in archives, so these are opened only if there is nothing else.
  absl::Status AddArchivesFound() {
    absl::Status status;
    for (const fs::path& path : std::exchange(archives_, {})) {
      if (status.ok()) status = AddArchive(path);
    }
    return status;
  }

  Inputs Sort() const {
    Inputs inputs;
    for (const auto& [path, named] : files_) {
      const std::string start = StartOf(path);
      const bool is_trace = start.starts_with(trace::kMagic) ||
                            absl::StrContains(path.filename().string(), trace::kExtension);
      const bool is_wide = start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff");
      const bool is_text =
          !start.empty() && (is_wide || 16 * absl::c_count(start, '\0') < std::ssize(start));
      // A job may print a dictionary first.
      const bool may_be_dump =
          flight::MayBeDump(start) &&
          (!is_text || !NamedLikeLog(path) || absl::StrContains(start, "\"entries\""));
      (is_trace                                   ? inputs.traces
       : inspect::IsInspection(start)             ? inputs.inspections
       : may_be_dump                              ? inputs.dumps
       : is_text && (named || NamedLikeLog(path)) ? inputs.logs
                                                  : inputs.others)
          .push_back(path);
    }
    return inputs;
  }

  const std::set<fs::path>& archives() const { return archives_; }

 private:
  absl::Status AddArchive(const fs::path& path) {
    const absl::StatusOr<fs::path> folder = unpacked_.Add(path);
    return folder.ok() ? AddFolder(*folder) : folder.status();
  }

  // Pipes and devices are left alone, since opening one may never return.
  absl::Status AddFolder(const fs::path& folder) {
    std::error_code error, ignored;
    if (!folders_.insert(fs::canonical(folder, ignored)).second) return absl::OkStatus();
    fs::recursive_directory_iterator entry(folder,
                                           fs::directory_options::skip_permission_denied |
                                               fs::directory_options::follow_directory_symlink,
                                           error);
    for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
      const fs::path& path = entry->path();
      if (entry->is_regular_file(ignored)) {
        if (NamedLikeArchive(path)) archives_.insert(path);
        files_.emplace(path, false);
      } else if (entry->is_directory(ignored)) {
        const fs::path real = fs::canonical(path, ignored);
        // A link back to a folder above would bring in all that is beside this one.
        const bool above =
            (fs::canonical(folder, ignored) / "").string().starts_with((real / "").string());
        const bool earlier_run = path.filename() == "previous" &&
                                 fs::is_directory(path.parent_path() / "trace", ignored);
        if (above || earlier_run || !folders_.insert(real).second)
          entry.disable_recursion_pending();
      }
    }
    return absl::ErrnoToStatus(error.value(), "cannot read " + folder.string());
  }

  Unpacked& unpacked_;
  std::map<fs::path, bool> files_;  // With whether the user named it.
  std::set<fs::path> folders_, archives_;
};

}  // namespace

absl::StatusOr<Inputs> Inputs::Find(const std::vector<std::string>& paths, Unpacked& unpacked) {
  Search search(unpacked);
  bool standard_input = false;
  for (const std::string& path : paths) {
    if (path == "-" || path == "/dev/stdin") {
      standard_input = true;
    } else if (absl::Status status = search.AddNamed(path); !status.ok()) {
      return status;
    }
  }
  Inputs inputs = search.Sort();
  if (inputs.traces.empty() && inputs.dumps.empty() && inputs.inspections.empty() &&
      inputs.logs.empty()) {
    if (absl::Status status = search.AddArchivesFound(); !status.ok()) return status;
    inputs = search.Sort();
  }
  inputs.unopened.assign(search.archives().begin(), search.archives().end());
  if (standard_input) inputs.logs.emplace_back("-");
  return inputs;
}

}  // namespace rankwatch
