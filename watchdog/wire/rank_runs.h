#ifndef WATCHDOG_WIRE_RANK_RUNS_H_
#define WATCHDOG_WIRE_RANK_RUNS_H_

#include "proto/report.pb.h"

namespace rankwatch {

// A large job's report goes to thousands of agents, so on its way each run of ranks in a list is
// written as its first rank and then its last, negated: 0, -6, 8 is 0 to 6 and 8.
void PackRanks(proto::Report& report);

// Changes nothing in a report that is not packed.
void UnpackRanks(proto::Report& report);

}  // namespace rankwatch

#endif  // WATCHDOG_WIRE_RANK_RUNS_H_
