#ifndef WATCHDOG_POSTMORTEM_DUMP_FILES_H_
#define WATCHDOG_POSTMORTEM_DUMP_FILES_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "watchdog/postmortem/flight/dump.h"
#include "watchdog/postmortem/inputs.h"
#include "watchdog/postmortem/progress.h"

namespace rankwatch {

struct DumpFiles {
  static constexpr size_t kMaxBytes = size_t{256} << 20;

  // Files that are not dumps are passed over, unless they are named like the dumps. One of those
  // that is damaged is a problem, and one that is past a limit or would run code is an error.
  static absl::StatusOr<DumpFiles> Read(const Inputs& inputs, const Progress& progress);

  std::vector<flight::Dump> dumps;  // At least one.
  std::vector<std::string> problems;
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_DUMP_FILES_H_
