#ifndef WATCHDOG_BASE_FILES_H_
#define WATCHDOG_BASE_FILES_H_

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "google/protobuf/message.h"

namespace rankwatch {

// The file is replaced whole or not at all. It is for its owner alone, since what rankwatch writes
// may hold a job's paths, source lines and exceptions.
absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view content);

// Reads at most the first `max_bytes`.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path,
                                     size_t max_bytes = SIZE_MAX);

// The error, as "cannot use PATH: why".
absl::Status CannotUse(const std::filesystem::path& path, const absl::Status& why);

// A file of /proc/PID, or nothing if it cannot be read.
std::string ProcFile(pid_t pid, std::string_view name);

// With the fields' names as they are declared.
std::string ToJson(const google::protobuf::Message& message);

absl::Status FromJson(std::string_view json, google::protobuf::Message& message);

// The start of `label`, with only characters that are safe in a file's name.
std::string SafeName(std::string_view label);

// A name for a folder that sorts by time: "20260131-094500-", then the safe name.
std::string DatedName(std::string_view label);

}  // namespace rankwatch

#endif  // WATCHDOG_BASE_FILES_H_
