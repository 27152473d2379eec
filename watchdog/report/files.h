#ifndef WATCHDOG_REPORT_FILES_H_
#define WATCHDOG_REPORT_FILES_H_

#include <filesystem>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "proto/report.pb.h"
#include "watchdog/base/own_file.h"

namespace rankwatch {

inline constexpr OwnFile kReportJson = {
    "report.json", {"\"format\":", "\"world_size\":", "\"operations_checked\":"}};
inline constexpr OwnFile kReportText = {"report.txt", {"Job ", ": checked ", " rank"}};

// Writes the report in each of its forms in `folder`, which is created if need be.
absl::Status WriteReportFiles(const proto::Report& report, const std::filesystem::path& folder);
std::vector<OwnFile> ReportFiles();
absl::StatusOr<proto::Report> ReadReport(const std::filesystem::path& folder);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_FILES_H_
