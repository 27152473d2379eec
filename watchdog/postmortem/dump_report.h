#ifndef WATCHDOG_POSTMORTEM_DUMP_REPORT_H_
#define WATCHDOG_POSTMORTEM_DUMP_REPORT_H_

#include "absl/status/statusor.h"
#include "proto/report.pb.h"
#include "watchdog/postmortem/dump_files.h"
#include "watchdog/postmortem/progress.h"
#include "watchdog/postmortem/timeline.h"

namespace rankwatch {

// Puts one job's Flight Recorder dumps through the analysis. `timeline` may be null.
absl::StatusOr<proto::Report> ReportOnDumps(DumpFiles files, Timeline* timeline,
                                            const Progress& progress);

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_DUMP_REPORT_H_
