#ifndef WATCHDOG_REPORT_WORDING_REPAIRABLE_H_
#define WATCHDOG_REPORT_WORDING_REPAIRABLE_H_

#include "proto/report.pb.h"

namespace rankwatch {

// Whether the finding is an error of a form that --repair mends. It must have its cause.
bool Repairable(const proto::Finding& finding);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_WORDING_REPAIRABLE_H_
