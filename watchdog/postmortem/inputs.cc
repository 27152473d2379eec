#include "watchdog/postmortem/inputs.h"

#include <set>
#include <system_error>

#include "absl/strings/match.h"
#include "watchdog/postmortem/flight/dump.h"
#include "watchdog/postmortem/input_file.h"
#include "watchdog/trace/format.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

constexpr size_t kStartBytes = 256;

// Pipes and devices are left alone, since opening one may never return.
absl::Status List(const fs::path& folder, std::set<fs::path>& files) {
  std::error_code error, ignored;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::skip_permission_denied,
                                         error);
  for (; !error && entry != fs::recursive_directory_iterator(); entry.increment(error)) {
    const fs::path& path = entry->path();
    if (path.filename() == "previous" && fs::is_directory(path.parent_path() / "trace", ignored)) {
      entry.disable_recursion_pending();
    }
    if (entry->is_regular_file(ignored)) files.insert(path);
  }
  return absl::ErrnoToStatus(error.value(), "cannot read " + folder.string());
}

}  // namespace

absl::StatusOr<Inputs> Inputs::Find(const std::vector<std::string>& paths) {
  std::set<fs::path> files;
  for (const fs::path path : paths) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) return absl::ErrnoToStatus(error.value(), "cannot read " + path.string());
    if (fs::is_regular_file(status)) {
      if (const auto file = InputFile::Open(path); !file.ok()) return file.status();
      files.insert(path.lexically_normal());
    } else if (!fs::is_directory(status)) {
      return absl::InvalidArgumentError(
          path.string() + " is neither a file nor a folder; save its content to a file");
    } else if (absl::Status listed = List(path.lexically_normal(), files); !listed.ok()) {
      return listed;
    }
  }
  Inputs inputs;
  for (const fs::path& path : files) {
    std::string start;
    if (const auto file = InputFile::Open(path); file.ok()) file->ReadUpTo(kStartBytes, start);
    const bool is_trace = start.starts_with(trace::kMagic) ||
                          absl::StrContains(path.filename().string(), trace::kExtension);
    (is_trace                   ? inputs.traces
     : flight::MayBeDump(start) ? inputs.dumps
                                : inputs.others)
        .push_back(path);
  }
  return inputs;
}

}  // namespace rankwatch
