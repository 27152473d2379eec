#ifndef WATCHDOG_AGENT_SITES_H_
#define WATCHDOG_AGENT_SITES_H_

#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

// Looks up, in this machine's files, the line and its text for each of the sites that lacks them.
// Returns those that gained something. Reading debug information can take seconds.
std::vector<proto::Site> ResolveSites(const std::vector<proto::Site*>& sites);

// The same for the sites that the report prints.
std::vector<proto::Site> ResolveSites(proto::Report& report);

// Adds the text of each thread's innermost line of the user's Python.
void AddOwnLines(proto::Stacks& stacks);

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_SITES_H_
