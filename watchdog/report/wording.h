#ifndef WATCHDOG_REPORT_WORDING_H_
#define WATCHDOG_REPORT_WORDING_H_

#include "proto/report.pb.h"

namespace rankwatch {

// Sets each finding's summary, explanation and advice from its facts, replacing any that it has.
void Explain(proto::Report& report);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_WORDING_H_
