// Detects and explains calls that disagree: every *_MISMATCH but GROUP_MISMATCH.

#ifndef WATCHDOG_ANALYSIS_CALL_MISMATCH_H_
#define WATCHDOG_ANALYSIS_CALL_MISMATCH_H_

#include <functional>

#include "proto/report.pb.h"
#include "watchdog/analysis/definitions.h"
#include "watchdog/analysis/divergence.h"

namespace rankwatch {

enum class Agreement { kAgree, kSuspect, kDisagree };

// Compares the call that has just been added to a position with those that were there.
Agreement Judge(const Position& position, const Variant& added, const Definitions& definitions);

// Fills in what the calls show. `global` gives the global rank of a rank of the communicator, and
// `culprits` receives the communicator's ranks of those blamed.
proto::Finding DescribeDivergence(const Divergence& divergence, const Positions& after,
                                  const Definitions& definitions,
                                  const std::function<int(int)>& global,
                                  std::vector<int>& culprits);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALL_MISMATCH_H_
