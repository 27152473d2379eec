// Tells whether the calls at one position agree, and sorts their ranks into sides if they do not.

#ifndef WATCHDOG_ANALYSIS_CALLS_SIDES_H_
#define WATCHDOG_ANALYSIS_CALLS_SIDES_H_

#include <optional>
#include <vector>

#include "proto/report.pb.h"
#include "watchdog/analysis/calls/divergence.h"
#include "watchdog/analysis/calls/parting.h"
#include "watchdog/analysis/calls/slip.h"
#include "watchdog/analysis/ranks/definitions.h"

namespace rankwatch {

enum class Agreement { kAgree, kSuspect, kDisagree };

// Compares the call that has just been added to a position with those that were there.
Agreement Judge(const Position& position, const Variant& added, const Definitions& definitions);

// How the calls at a divergence differ. Ranks are the communicator's.
struct Disagreement {
  proto::Finding::Kind kind;
  proto::Finding::Basis basis;
  std::vector<Side> sides;  // The one that the others are measured against comes first.
  std::optional<std::vector<Keys>> keys;  // Of each side, if they are why it differs.
  std::vector<proto::Block> blocks;       // Whose two ends disagree, if sizes differ by peer.
  std::optional<Slip> slip;               // If there is one, the sides' calls are at its start.
  Positions before, after;                // The sides' calls.
  Parting parting;                        // Of the first two sides.
};

// `after` is what ranks have called since.
Disagreement Compare(const Divergence& divergence, const Positions& after,
                     const Definitions& definitions);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_SIDES_H_
