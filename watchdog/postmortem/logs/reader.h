#ifndef WATCHDOG_POSTMORTEM_LOGS_READER_H_
#define WATCHDOG_POSTMORTEM_LOGS_READER_H_

#include "absl/status/statusor.h"
#include "watchdog/postmortem/logs/attempt.h"
#include "watchdog/postmortem/logs/lines.h"

namespace rankwatch::logs {

// Reads one file of a job's output.
absl::StatusOr<Attempts> ReadLog(Bytes bytes);

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_READER_H_
