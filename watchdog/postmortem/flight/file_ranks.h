#ifndef WATCHDOG_POSTMORTEM_FLIGHT_FILE_RANKS_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_FILE_RANKS_H_

#include <vector>

#include "absl/status/status.h"
#include "watchdog/postmortem/flight/dump.h"

namespace rankwatch::flight {

// A dump does not hold its rank, so this sets each from the number in the name of its file, or else
// of its folder. The prefix may hold numbers too, and may end in one.
absl::Status SetRanks(std::vector<Dump>& dumps);

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_FILE_RANKS_H_
