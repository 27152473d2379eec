// Lays out what a finding shows of waits, exits, stacks and times. Each adds a paragraph or
// nothing.

#ifndef WATCHDOG_REPORT_LAYOUT_EVIDENCE_TEXT_H_
#define WATCHDOG_REPORT_LAYOUT_EVIDENCE_TEXT_H_

#include "proto/report.pb.h"
#include "watchdog/report/layout/page.h"

namespace rankwatch {

void AddWaits(const proto::Finding& finding, Page& page);

// Either the ends that are the finding's cause, or those that followed.
void AddExits(const proto::Finding& finding, bool causes, Page& page);

void AddStacks(const proto::Finding& finding, Page& page);
void AddTimes(const google::protobuf::RepeatedPtrField<proto::TimeSplit>& times, Page& page);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_EVIDENCE_TEXT_H_
