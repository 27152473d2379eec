#ifndef WATCHDOG_REPORT_WORDING_REPAIRABLE_H_
#define WATCHDOG_REPORT_WORDING_REPAIRABLE_H_

#include "proto/report.pb.h"

namespace rankwatch {

// Whether the missing keys, or the missing gradients, are of a form that --repair mends.
bool ZerosWouldMendKeys(const proto::Finding& finding);
bool ZerosWouldMendGradients(const proto::Finding& finding);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_WORDING_REPAIRABLE_H_
