// The wording of each kind of finding. Each function sets the summary and the advice, and may add
// to the explanation. A mismatch has at least one side.

#ifndef WATCHDOG_REPORT_KINDS_H_
#define WATCHDOG_REPORT_KINDS_H_

#include "proto/report.pb.h"

namespace rankwatch {

void ExplainKeyMismatch(proto::Finding& finding);
void ExplainCallMismatch(proto::Finding& finding);
void ExplainGroupMismatch(proto::Finding& finding);

void ExplainDeadlock(proto::Finding& finding);
void ExplainStall(proto::Finding& finding);
void ExplainStuckCollective(proto::Finding& finding);
void ExplainNoProgress(proto::Finding& finding);
void ExplainLostContact(proto::Finding& finding);

// Goes over a finding's wording again, where dumps know less than a live job does.
void ExplainFromDumps(proto::Finding& finding);

void ExplainExit(proto::Finding& finding);

void ExplainStraggler(proto::Finding& finding);
void ExplainNonFinite(proto::Finding& finding);
void ExplainWrongDevice(proto::Finding& finding);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_KINDS_H_
