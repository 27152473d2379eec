#ifndef WATCHDOG_INSPECT_VERDICT_H_
#define WATCHDOG_INSPECT_VERDICT_H_

#include "proto/inspection.pb.h"
#include "proto/report.pb.h"

namespace rankwatch::inspect {

// Stacks prove nothing, so its finding, if it has one, is a warning.
proto::Report ReportOn(const proto::Inspection& inspection);

}  // namespace rankwatch::inspect

#endif  // WATCHDOG_INSPECT_VERDICT_H_
