#ifndef TOOLS_CLI_REPLAY_H_
#define TOOLS_CLI_REPLAY_H_

#include <filesystem>
#include <set>

#include "absl/status/statusor.h"
#include "proto/report.pb.h"

namespace rankwatch::cli {

// Plays one job's traces to a coordinator's Job, as their agents did, and returns its report.
absl::StatusOr<proto::Report> Replay(const std::set<std::filesystem::path>& traces);

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_REPLAY_H_
