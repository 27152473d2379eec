#ifndef WATCHDOG_ANALYSIS_CALLS_KEYS_H_
#define WATCHDOG_ANALYSIS_CALLS_KEYS_H_

#include <optional>
#include <span>
#include <vector>

#include "proto/events.pb.h"
#include "watchdog/analysis/calls/divergence.h"
#include "watchdog/analysis/ranks/definitions.h"

namespace rankwatch {

// A hint only helps to explain a mismatch that is proven another way.
enum class KeyEvidence { kNone, kHint, kSuspicion, kProof };

// What the keys alone say about two calls at one position.
KeyEvidence CompareKeys(const proto::Call& a, const proto::Call& b, const Definitions& definitions);

// If keys are why the sides differ, returns the keys that each side had, in its order; a list is
// empty where it is not known. `before` and `after` are around the sides' calls.
std::optional<std::vector<Keys>> KeysBehind(const Positions& before, const Positions& after,
                                            std::span<const Side> sides,
                                            const Definitions& definitions);

// The names of the tensors that each side packed into its call, if a framework has told them.
std::optional<std::vector<Keys>> PackedNames(std::span<const Side> sides,
                                             const Definitions& definitions);

// The keys of `all` that `some` lacks.
Keys Lacking(const Keys& some, const Keys& all);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_KEYS_H_
