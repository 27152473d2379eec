#ifndef WATCHDOG_POSTMORTEM_INPUTS_H_
#define WATCHDOG_POSTMORTEM_INPUTS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rankwatch {

// The files under the paths that a user has named, sorted by what their first bytes say they are.
struct Inputs {
  // Folders are searched to any depth, but not a run's `previous` folder.
  static absl::StatusOr<Inputs> Find(const std::vector<std::string>& paths);

  std::vector<std::filesystem::path> traces;
  std::vector<std::filesystem::path> dumps;  // Pickles and JSON, which may yet be something else.
  std::vector<std::filesystem::path> others;
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_INPUTS_H_
