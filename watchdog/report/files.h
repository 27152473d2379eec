#ifndef WATCHDOG_REPORT_FILES_H_
#define WATCHDOG_REPORT_FILES_H_

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/report.pb.h"
#include "watchdog/report/own_file.h"

namespace rankwatch {

inline constexpr OwnFile kReportJson = {
    "report.json", {"\"format\":", "\"world_size\":", "\"operations_checked\":"}};
inline constexpr OwnFile kReportText = {"report.txt", {"Job ", ": checked ", " rank"}};

// Writes the report in each of its forms in `folder`, which is created if need be.
absl::Status WriteReportFiles(const proto::Report& report, const std::filesystem::path& folder);
std::vector<OwnFile> ReportFiles();
absl::StatusOr<proto::Report> ReadReport(const std::filesystem::path& folder);

// The file is replaced whole or not at all. It is for its owner alone, since what rankwatch writes
// may hold a job's paths, source lines and exceptions.
absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view content);
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// With the fields' names as they are declared.
std::string ToJson(const google::protobuf::Message& message);
absl::Status FromJson(std::string_view json, google::protobuf::Message& message);

// The start of `label`, with only characters that are safe in a file's name.
std::string SafeName(std::string_view label);

// A name for a folder that sorts by time: "20260131-094500-", then the safe name.
std::string DatedName(std::string_view label);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_FILES_H_
