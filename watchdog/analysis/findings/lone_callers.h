#ifndef WATCHDOG_ANALYSIS_FINDINGS_LONE_CALLERS_H_
#define WATCHDOG_ANALYSIS_FINDINGS_LONE_CALLERS_H_

#include "proto/report.pb.h"
#include "watchdog/analysis/model/job_model.h"

namespace rankwatch {

// If one of the finding's waits is for a collective of the whole job, under a test of the rank that
// its absent members can never pass, makes its callers the culprits.
void BlameLoneCallers(const JobModel& job, proto::Finding& finding);

// Blames the ranks that wait in a signal's handler or in the compiler, if not all do.
void BlameInterrupted(const JobModel& job, proto::Finding& finding);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDINGS_LONE_CALLERS_H_
