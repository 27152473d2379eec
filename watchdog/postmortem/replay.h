#ifndef WATCHDOG_POSTMORTEM_REPLAY_H_
#define WATCHDOG_POSTMORTEM_REPLAY_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/report.pb.h"
#include "watchdog/postmortem/progress.h"
#include "watchdog/postmortem/timeline.h"

namespace rankwatch {

// Plays one job's traces to a coordinator's Job, as their agents did, and returns its report.
// `timeline` may be null.
absl::StatusOr<proto::Report> Replay(const std::vector<std::filesystem::path>& traces,
                                     Timeline* timeline, const Progress& progress);

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_REPLAY_H_
