#ifndef WATCHDOG_POSTMORTEM_INPUTS_H_
#define WATCHDOG_POSTMORTEM_INPUTS_H_

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "watchdog/postmortem/archives.h"

namespace rankwatch {

// The files under the paths that a user has named, sorted by what their first bytes say they are.
struct Inputs {
  // Folders and archives are searched to any depth, but not a run's `previous` folder. In those, a
  // text file is a log only if it is named like one. The path "-" is a log on standard input.
  static absl::StatusOr<Inputs> Find(const std::vector<std::string>& paths, Unpacked& unpacked);

  std::vector<std::filesystem::path> traces;
  std::vector<std::filesystem::path> dumps;  // Pickles and JSON, which may yet be something else.
  std::vector<std::filesystem::path> inspections;
  std::vector<std::filesystem::path> logs;
  std::vector<std::filesystem::path> others;
  std::vector<std::filesystem::path> unopened;  // Archives among `others`.
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_INPUTS_H_
