#ifndef COLLECTIVES_RECORDER_GATE_H_
#define COLLECTIVES_RECORDER_GATE_H_

#include <cstdint>

#include "collectives/recorder/session.h"

namespace rankwatch::recorder {

inline constexpr int64_t kGateTimeoutNs = 10'000'000'000;

// Holds the calling thread until the collectives that it has waited for are verified, and returns
// whether they are. Gives up at once if the agent is gone or not checking, and otherwise after
// `timeout_ns`. A timeout pauses the gate for six times as long, doubling with each further one,
// so a correct job whose ranks run far apart loses a shrinking share of its time.
bool PassGate(Session& session, int64_t timeout_ns = kGateTimeoutNs);

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_GATE_H_
