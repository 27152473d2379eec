// Tells the files that rankwatch has written from the user's, which may have the same names.

#ifndef WATCHDOG_BASE_OWN_FILE_H_
#define WATCHDOG_BASE_OWN_FILE_H_

#include <array>
#include <filesystem>
#include <string_view>

#include "absl/status/statusor.h"

namespace rankwatch {

struct OwnFile {
  std::string_view name;
  // Texts that are all near the start or the end of the file, as every release has written it.
  std::array<std::string_view, 3> telltales;
  bool starts_empty = false;

  bool Matches(std::string_view content) const;

  // Whether rankwatch wrote the file that is there.
  bool IsAt(const std::filesystem::path& path) const;

  // Where the file is or is to be: at `name`, or at rankwatch-NAME if the user has taken that.
  absl::StatusOr<std::filesystem::path> PathIn(const std::filesystem::path& folder) const;

  bool IsIn(const std::filesystem::path& folder) const;
};

// Whether there is nothing at the path, not even a broken link.
bool IsFree(const std::filesystem::path& path);

}  // namespace rankwatch

#endif  // WATCHDOG_BASE_OWN_FILE_H_
