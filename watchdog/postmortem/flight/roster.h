#ifndef WATCHDOG_POSTMORTEM_FLIGHT_ROSTER_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_ROSTER_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "watchdog/postmortem/flight/dump.h"

namespace rankwatch::flight {

// The dumps of one job.
struct Roster {
  // Refuses dumps that cannot be of one job. Of two of one rank, the later is kept.
  static absl::StatusOr<Roster> Of(std::vector<Dump> dumps);

  int world_size = 0;
  std::vector<Dump> dumps;   // In the order of their ranks.
  std::vector<int> missing;  // Ranks with no dump.
  // Ranks whose dumps end long before most others begin, and so may be left from an earlier job.
  std::vector<int> stale;
  // Groups for which a rank lists a member that itself lists other members.
  std::vector<std::string> disputed;
  bool left_out_gloo = false;
};

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_ROSTER_H_
