#ifndef WATCHDOG_POSTMORTEM_LOGS_TIMEOUTS_H_
#define WATCHDOG_POSTMORTEM_LOGS_TIMEOUTS_H_

#include <optional>

#include "proto/report.pb.h"
#include "watchdog/postmortem/logs/attempt.h"

namespace rankwatch::logs {

// What the ranks that timed out were waiting for, if any did.
std::optional<proto::Finding> ExplainTimeouts(const Attempt& attempt);

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_TIMEOUTS_H_
