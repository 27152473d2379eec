// What a process asks of its machine.

#ifndef WATCHDOG_BASE_HOST_H_
#define WATCHDOG_BASE_HOST_H_

#include <cstdint>
#include <string>

namespace rankwatch {

std::string HostName();

// The clock of the journals.
uint64_t MonotonicNs();

// 128 random bits, as text.
std::string NewSecret();

// Empty if it is not set.
std::string Variable(const char* name);

// Raises this process's limit on descriptors as far as it may, since each agent takes one.
void AllowAllDescriptors();

}  // namespace rankwatch

#endif  // WATCHDOG_BASE_HOST_H_
