#include "watchdog/daemon/archive.h"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "watchdog/base/files.h"
#include "watchdog/report/files.h"
#include "watchdog/trace/format.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

// Nothing else that is found under jobs/ is ever removed.
constexpr const char* kFolderPattern =
    "2[0-9][0-9][0-9][01][0-9][0-3][0-9]-[0-2][0-9][0-5][0-9][0-6][0-9]-[0-9]*-*";

}  // namespace

absl::StatusOr<Archive> Archive::Open(const fs::path& state, Retention retention) {
  Archive archive(state / "jobs", retention);
  std::error_code error;
  fs::create_directories(state, error);
  // One user's keys and stacks are not for the machine's other users.
  if (error || (mkdir(archive.jobs_.c_str(), 0700) != 0 && errno != EEXIST) ||
      access((archive.jobs_ / ".").c_str(), W_OK) != 0) {
    return absl::ErrnoToStatus(error ? error.value() : errno,
                               "cannot write to " + archive.jobs_.string());
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(archive.jobs_, error)) {
    const std::string name = entry.path().filename();
    if (fnmatch(kFolderPattern, name.c_str(), 0) == 0) archive.Keep(name);
  }
  archive.Prune();
  return archive;
}

const std::string& Archive::NameOf(uint64_t run, const proto::Report& report) {
  std::string& name = running_[run];
  for (std::error_code error; name.empty();) {
    name = DatedName(absl::StrCat(++named_, "-", report.job()));
    if (fs::exists(jobs_ / name, error)) name.clear();
  }
  return name;
}

absl::Status Archive::Update(uint64_t run, const proto::Report& report) {
  return WriteReportFiles(report, jobs_ / NameOf(run, report));
}

absl::Status Archive::End(uint64_t run, const proto::Report& report,
                          const std::vector<std::string>& traces) {
  const std::string name = NameOf(run, report);
  running_.erase(run);
  std::error_code error;
  fs::create_directories(jobs_ / name / "trace", error);
  absl::Status status;
  for (size_t i = 0; i < traces.size() && status.ok(); ++i) {
    status = ReplaceFile(jobs_ / name / "trace" / absl::StrCat("agent-", i, trace::kExtension),
                         traces[i]);
  }
  status.Update(WriteReportFiles(report, jobs_ / name));
  Keep(name);
  Prune();
  return status;
}

void Archive::Keep(const std::string& name) {
  std::error_code error;
  Kept kept = {fs::last_write_time(jobs_ / name, error), name, 0};
  if (error) return;
  for (fs::recursive_directory_iterator entry(jobs_ / name, error), end; entry != end;
       entry.increment(error)) {
    const uintmax_t bytes = entry->file_size(error);
    kept.bytes += error ? 0 : bytes;
  }
  bytes_ += kept.bytes;
  kept_.insert(std::move(kept));
}

void Archive::Prune() {
  const auto now = fs::file_time_type::clock::now();
  while (!kept_.empty() && (absl::FromChrono(now - kept_.begin()->ended) > retention_.age ||
                            (bytes_ > retention_.bytes && kept_.size() > 1))) {
    std::error_code error;
    fs::remove_all(jobs_ / kept_.begin()->name, error);
    bytes_ -= kept_.begin()->bytes;
    kept_.erase(kept_.begin());
  }
}

}  // namespace rankwatch
