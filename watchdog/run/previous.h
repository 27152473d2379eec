#ifndef WATCHDOG_RUN_PREVIOUS_H_
#define WATCHDOG_RUN_PREVIOUS_H_

#include <filesystem>

#include "absl/status/status.h"

namespace rankwatch {

enum class Earlier { kReport, kReportAndTraces };

// Moves what rankwatch has left in the folder to previous/, and the run that was there to
// previous/N/, where 1 is the oldest. The user's files stay where they are.
absl::Status MoveToPrevious(Earlier what, const std::filesystem::path& folder);

}  // namespace rankwatch

#endif  // WATCHDOG_RUN_PREVIOUS_H_
