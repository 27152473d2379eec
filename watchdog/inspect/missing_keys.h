#ifndef WATCHDOG_INSPECT_MISSING_KEYS_H_
#define WATCHDOG_INSPECT_MISSING_KEYS_H_

#include <optional>
#include <vector>

#include "proto/inspection.pb.h"
#include "proto/report.pb.h"

namespace rankwatch::inspect {

// The dictionary of tensors that the rank's innermost such frame is looping over, or null.
const proto::Dictionary* LoopOverKeys(const proto::SeenRank& rank);

// A KEY_MISMATCH, if a rank waits in a loop over keys that another's same variable lacks.
std::optional<proto::Finding> MissingKeys(const std::vector<const proto::SeenRank*>& waiting);

}  // namespace rankwatch::inspect

#endif  // WATCHDOG_INSPECT_MISSING_KEYS_H_
