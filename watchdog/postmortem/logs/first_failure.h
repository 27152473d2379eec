#ifndef WATCHDOG_POSTMORTEM_LOGS_FIRST_FAILURE_H_
#define WATCHDOG_POSTMORTEM_LOGS_FIRST_FAILURE_H_

#include <optional>

#include "proto/report.pb.h"
#include "watchdog/postmortem/logs/attempt.h"

namespace rankwatch::logs {

// The exception or the crash that came before the others, if there is one that is a rank's own.
std::optional<proto::Finding> FirstFailure(const Attempt& attempt);

// The ends that only followed from something that the log does not show, if there are any.
std::optional<proto::Finding> FailuresThatFollowed(const Attempt& attempt);

// Adds the ends of the ranks that the finding shows none of yet, and where its culprits ran.
void ShowOtherEnds(const Attempt& attempt, proto::Finding& finding);

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_FIRST_FAILURE_H_
