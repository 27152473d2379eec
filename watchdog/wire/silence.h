#ifndef WATCHDOG_WIRE_SILENCE_H_
#define WATCHDOG_WIRE_SILENCE_H_

#include <algorithm>

#include "absl/time/time.h"

namespace rankwatch {

// How long either end of a stream may be silent before the other counts it as lost. An agent sends
// several batches a second, or one in each `pace`, and gates open by themselves after ten seconds.
inline absl::Duration SilenceLimit(absl::Duration stall_after, absl::Duration pace) {
  return std::clamp(stall_after, absl::Seconds(2), absl::Seconds(5)) + 2 * pace;
}

}  // namespace rankwatch

#endif  // WATCHDOG_WIRE_SILENCE_H_
