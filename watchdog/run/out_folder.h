#ifndef WATCHDOG_RUN_OUT_FOLDER_H_
#define WATCHDOG_RUN_OUT_FOLDER_H_

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "proto/coordinator.pb.h"
#include "watchdog/base/descriptor.h"
#include "watchdog/base/own_file.h"

namespace rankwatch {

inline constexpr OwnFile kJobFile = {
    "job.json", {"{\n \"job\": ", "\n \"attempt\": ", "\n \"token\": "}, /*starts_empty=*/true};

// A run's --out, which all of a job's agents may share. They agree through record locks on
// job.json, which need no clock and end with their process.
class OutFolder {
 public:
  // Enters the folder for as long as the result lives. The job's first agent moves an earlier run
  // to previous/.
  static absl::StatusOr<OutFolder> Enter(const std::filesystem::path& path,
                                         const proto::JobFile& job);

  // For one that only looks. `live` is whether some agent is in the folder.
  static absl::StatusOr<proto::JobFile> Inspect(const std::filesystem::path& path, bool& live);

  // Without them, each agent takes itself for the only one.
  bool has_locks() const;

  // As the first agent wrote it.
  const proto::JobFile& job() const { return job_; }

  // The first agent to come to an attempt moves the one before it to previous/.
  absl::Status StartAttempt(uint32_t attempt);

  // Returns the address of the coordinator that another agent hosts. If none does, this one takes
  // over for good, and `host` starts a coordinator and returns its address.
  absl::StatusOr<std::string> FindHost(absl::FunctionRef<std::string()> host);

  // Writes the report's files, unless another agent has left a later report there.
  absl::Status WriteReport(const proto::Report& report);

 private:
  OutFolder(std::filesystem::path path, Descriptor file)
      : path_(std::move(path)), file_(std::move(file)) {}

  std::filesystem::path path_;
  Descriptor file_;
  proto::JobFile job_;
  std::optional<std::pair<uint32_t, uint64_t>> written_;  // The last report's attempt and time.
};

}  // namespace rankwatch

#endif  // WATCHDOG_RUN_OUT_FOLDER_H_
