#include "tools/cli/out_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace rankwatch::cli {
namespace {

namespace fs = std::filesystem;

using Names = std::initializer_list<std::string_view>;
constexpr Names kReportFiles = {"report.txt", "report.json"};
constexpr Names kRunFiles = {"report.txt", "report.json", "trace"};

bool HoldsAny(const fs::path& folder, Names names) {
  return absl::c_any_of(names, [&](std::string_view name) { return fs::exists(folder / name); });
}

void Move(Names names, const fs::path& from, const fs::path& to) {
  fs::create_directories(to);
  for (const std::string_view name : names) {
    if (fs::exists(from / name)) fs::rename(from / name, to / name);
  }
}

void MoveToPrevious(Names names, const fs::path& folder) {
  if (!HoldsAny(folder, names)) return;
  const fs::path previous = folder / "previous";
  int number = 1;
  while (fs::exists(previous / absl::StrCat(number))) ++number;
  if (HoldsAny(previous, kRunFiles)) Move(kRunFiles, previous, previous / absl::StrCat(number));
  Move(names, folder, previous);
}

}  // namespace

absl::StatusOr<Descriptor> PrepareOutFolder(const fs::path& folder) {
  const std::string failure = absl::StrCat("cannot write to ", folder.string());
  try {
    fs::create_directories(folder);
    Descriptor lock(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (!lock.valid()) return absl::ErrnoToStatus(errno, failure);
    // Any other failure means that the file system has no locks.
    if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      return absl::UnavailableError(
          absl::StrCat(folder.string(), " is in use by another run; choose another --out"));
    }
    MoveToPrevious(kRunFiles, folder);
    fs::create_directory(folder / "trace");
    return lock;
  } catch (const fs::filesystem_error& error) {
    return absl::ErrnoToStatus(error.code().value(), failure);
  }
}

absl::Status KeepEarlierReport(const fs::path& folder) {
  try {
    MoveToPrevious(kReportFiles, folder);
    return absl::OkStatus();
  } catch (const fs::filesystem_error& error) {
    return absl::ErrnoToStatus(error.code().value(), "cannot write to " + folder.string());
  }
}

std::string DatedName(std::string_view label) {
  std::string name = absl::FormatTime("%Y%m%d-%H%M%S-", absl::Now(), absl::LocalTimeZone());
  for (const char c : label.substr(0, 64)) name += absl::ascii_isalnum(c) || c == '-' ? c : '_';
  return name;
}

}  // namespace rankwatch::cli
