#include "watchdog/base/own_file.h"

#include <sys/stat.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace rankwatch {
namespace {

constexpr off_t kEndBytes = 16 << 10;

}  // namespace

bool OwnFile::Matches(std::string_view content) const {
  return std::ranges::all_of(
      telltales, [&](std::string_view telltale) { return absl::StrContains(content, telltale); });
}

bool OwnFile::IsAt(const std::filesystem::path& path) const {
  struct stat status = {};
  if (lstat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
  if (status.st_size == 0) return starts_empty && (status.st_mode & 0777) == 0600;
  const off_t bytes = std::min(status.st_size, kEndBytes);
  std::string ends(2 * bytes, 0);
  std::ifstream file(path, std::ios::binary);
  file.read(ends.data(), bytes).seekg(-bytes, std::ios::end).read(&ends[bytes], bytes);
  return Matches(ends);
}

absl::StatusOr<std::filesystem::path> OwnFile::PathIn(const std::filesystem::path& folder) const {
  std::filesystem::path usual = folder / name;
  std::filesystem::path other = folder / absl::StrCat("rankwatch-", name);
  if (IsAt(other)) return other;
  if (IsFree(usual) || IsAt(usual)) return usual;
  if (IsFree(other)) return other;
  return absl::AlreadyExistsError(
      absl::StrCat(usual.string(), " and ", other.string(), " are not rankwatch's to replace"));
}

bool OwnFile::IsIn(const std::filesystem::path& folder) const {
  const absl::StatusOr<std::filesystem::path> path = PathIn(folder);
  return path.ok() && !IsFree(*path);
}

bool IsFree(const std::filesystem::path& path) {
  struct stat status = {};
  return lstat(path.c_str(), &status) != 0;
}

}  // namespace rankwatch
