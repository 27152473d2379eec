#ifndef WATCHDOG_AGENT_SITES_H_
#define WATCHDOG_AGENT_SITES_H_

#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

// Looks up, in this machine's files, the line and its text for each site in the report that lacks
// them. Returns the sites that gained something. Reading debug information can take seconds.
std::vector<proto::Site> ResolveSites(proto::Report& report);

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_SITES_H_
