#ifndef WATCHDOG_INSPECT_INSPECTION_FILES_H_
#define WATCHDOG_INSPECT_INSPECTION_FILES_H_

#include <filesystem>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/inspection.pb.h"

namespace rankwatch::inspect {

inline constexpr int kInspectionFormat = 1;

// By a file's first bytes.
bool IsInspection(std::string_view start);

// Each machine's has a name of its own, and replaces only an earlier one of that machine's.
absl::StatusOr<std::filesystem::path> WriteInspection(const proto::Inspection& inspection,
                                                      const std::filesystem::path& folder);

// Joins those of one job's machines. Of two of one rank, the later is used.
absl::StatusOr<proto::Inspection> ReadInspections(const std::vector<std::filesystem::path>& paths);

}  // namespace rankwatch::inspect

#endif  // WATCHDOG_INSPECT_INSPECTION_FILES_H_
