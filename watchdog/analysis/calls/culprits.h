#ifndef WATCHDOG_ANALYSIS_CALLS_CULPRITS_H_
#define WATCHDOG_ANALYSIS_CALLS_CULPRITS_H_

#include <vector>

#include "proto/report.pb.h"
#include "watchdog/analysis/calls/divergence.h"

namespace rankwatch {

// Moves to the front the side that the others are measured against: the largest, or among equals
// the one that kept to the order of calls in `history`. Every other side is a culprit; with
// ALL_INVOLVED, that one is too. The result does not depend on the order of `sides`.
proto::Finding::Basis ChooseReference(std::vector<Side>& sides, const Positions& history);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_CULPRITS_H_
