#ifndef WATCHDOG_REPORT_LAYOUT_CHECKS_TEXT_H_
#define WATCHDOG_REPORT_LAYOUT_CHECKS_TEXT_H_

#include <string>

#include "proto/report.pb.h"
#include "watchdog/report/layout/page.h"

namespace rankwatch {

// What `rankwatch doctor` prints.
std::string RenderDiagnosis(const proto::Diagnosis& diagnosis, Colour colour);

// "On ranks 0, 2: NCCL uses lo, which ...".
std::string FailedCheckSentence(const proto::FailedCheck& failed);

// Adds a paragraph or nothing.
void AddFailedChecks(const proto::Finding& finding, Page& page);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_CHECKS_TEXT_H_
