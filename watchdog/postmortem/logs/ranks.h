#ifndef WATCHDOG_POSTMORTEM_LOGS_RANKS_H_
#define WATCHDOG_POSTMORTEM_LOGS_RANKS_H_

#include "watchdog/postmortem/logs/attempt.h"

namespace rankwatch::logs {

// Adds the ranks that a launcher's lines imply, and gives each traceback and exit that names no
// rank to the only rank that it can be of. Tracebacks that ended no process are dropped.
void AssignRanks(Attempt& attempt);

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_RANKS_H_
