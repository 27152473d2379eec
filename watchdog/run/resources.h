#ifndef WATCHDOG_RUN_RESOURCES_H_
#define WATCHDOG_RUN_RESOURCES_H_

#include "absl/status/status.h"

namespace rankwatch {

// Whether this process's limits leave an agent what it needs, with some to spare for the job, which
// shares its user's threads. gRPC would hang or abort on finding out later.
absl::Status CheckResources();

}  // namespace rankwatch

#endif  // WATCHDOG_RUN_RESOURCES_H_
