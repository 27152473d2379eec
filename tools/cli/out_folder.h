#ifndef TOOLS_CLI_OUT_FOLDER_H_
#define TOOLS_CLI_OUT_FOLDER_H_

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "watchdog/agent/descriptor.h"

namespace rankwatch::cli {

// Makes `folder` ready for a new run, with an empty trace/. An earlier run moves to previous/, and
// the one that was there to previous/N/, where 1 is the oldest. The folder is reserved for as long
// as the returned descriptor is open.
absl::StatusOr<Descriptor> PrepareOutFolder(const std::filesystem::path& folder);

// Moves only the report files in the same way, leaving the traces.
absl::Status KeepEarlierReport(const std::filesystem::path& folder);

// A name for a folder that sorts by time: "20260131-094500-", then `label` with only its safe
// characters.
std::string DatedName(std::string_view label);

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_OUT_FOLDER_H_
