#ifndef WATCHDOG_ANALYSIS_CALLS_SLIP_H_
#define WATCHDOG_ANALYSIS_CALLS_SLIP_H_

#include <cstddef>
#include <optional>

#include "watchdog/analysis/calls/divergence.h"

namespace rankwatch {

// One rank made calls that another did not. They had the size of the other's next calls, so nothing
// differed for a while.
struct Slip {
  size_t back;  // How many positions before the divergence it began.
  int rank;     // That made more calls.
  int calls;
};

// Lines up two ranks' calls before a divergence by their sites and keys.
std::optional<Slip> FindSlip(const Divergence& divergence, int a, int b);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_SLIP_H_
