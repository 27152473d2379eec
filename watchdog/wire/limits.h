#ifndef WATCHDOG_WIRE_LIMITS_H_
#define WATCHDOG_WIRE_LIMITS_H_

namespace rankwatch {

// The most ranks that a job may have, whether it is watched or read from files.
inline constexpr int kMaxRanks = 1 << 18;

}  // namespace rankwatch

#endif  // WATCHDOG_WIRE_LIMITS_H_
