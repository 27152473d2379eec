#ifndef WATCHDOG_POSTMORTEM_FILE_REPORT_H_
#define WATCHDOG_POSTMORTEM_FILE_REPORT_H_

#include "absl/status/statusor.h"
#include "proto/report.pb.h"
#include "watchdog/postmortem/inputs.h"
#include "watchdog/postmortem/progress.h"
#include "watchdog/postmortem/timeline.h"

namespace rankwatch {

// Reports from the kind of file that says most, and lists the kinds that it has passed over.
// `timeline` may be null.
absl::StatusOr<proto::Report> ReportOnFiles(const Inputs& inputs, Timeline* timeline,
                                            const Progress& progress);

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_FILE_REPORT_H_
