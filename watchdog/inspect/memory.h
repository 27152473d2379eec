// Reads the memory of a running process, which needs the right to trace it but does not stop it.

#ifndef WATCHDOG_INSPECT_MEMORY_H_
#define WATCHDOG_INSPECT_MEMORY_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "watchdog/base/descriptor.h"

namespace rankwatch::inspect {

// An address is an offset in this file.
Descriptor MemoryOf(pid_t pid);

// Each "NAME=value" that a Python process has now, or none if that cannot be read. /proc shows only
// those that it started with, and setproctitle writes over them.
std::vector<std::string> PresentEnvironment(pid_t pid);

}  // namespace rankwatch::inspect

#endif  // WATCHDOG_INSPECT_MEMORY_H_
