#ifndef WATCHDOG_REPORT_FILES_H_
#define WATCHDOG_REPORT_FILES_H_

#include <filesystem>

#include "absl/status/status.h"
#include "proto/report.pb.h"

namespace rankwatch {

// Writes report.txt and report.json in `folder`, which is created if need be. Each file is replaced
// whole or not at all.
absl::Status WriteReportFiles(const proto::Report& report, const std::filesystem::path& folder);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_FILES_H_
