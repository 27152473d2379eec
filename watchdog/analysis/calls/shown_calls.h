#ifndef WATCHDOG_ANALYSIS_CALLS_SHOWN_CALLS_H_
#define WATCHDOG_ANALYSIS_CALLS_SHOWN_CALLS_H_

#include <functional>

#include "proto/report.pb.h"
#include "watchdog/analysis/calls/divergence.h"
#include "watchdog/analysis/ranks/definitions.h"

namespace rankwatch {

proto::ShownCall ShowCall(const proto::Call& call, const Definitions& definitions,
                          const std::function<int(int)>& global);

proto::RankNote ShowNote(int rank, const proto::Note& note, const Definitions& definitions);

// A side as a report shows it: its global ranks, its last few calls, and the notes that set it
// apart.
proto::Side ShowSide(const Side& side, const Positions& before, const Divergence& divergence,
                     const Definitions& definitions, const std::function<int(int)>& global);

// Adds the side's calls further from the divergence, for a reader who wants to line them up.
void ShowContext(const Side& side, const Positions& before, const Positions& after,
                 const Definitions& definitions, const std::function<int(int)>& global,
                 proto::Side& shown);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_SHOWN_CALLS_H_
