#ifndef WATCHDOG_POSTMORTEM_LOG_REPORT_H_
#define WATCHDOG_POSTMORTEM_LOG_REPORT_H_

#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/report.pb.h"
#include "watchdog/postmortem/logs/attempt.h"
#include "watchdog/postmortem/progress.h"

namespace rankwatch {

// The files of one job's output. A path of "-" is standard input.
absl::StatusOr<logs::Attempts> ReadLogs(const std::vector<std::filesystem::path>& paths,
                                        const Progress& progress);

// It is an error, which says what was looked for, if the logs show no failure.
absl::StatusOr<proto::Report> ReportOnLogs(logs::Attempts attempts);

// Adds what the logs know to the report on the job's dumps: a rank's own failure, how the ranks
// ended, and that a rank with no dump was itself waiting.
void AddLogs(logs::Attempts attempts, proto::Report& of_dumps);

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_LOG_REPORT_H_
