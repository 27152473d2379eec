#ifndef WATCHDOG_BASE_CHILD_H_
#define WATCHDOG_BASE_CHILD_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace rankwatch {

// Its standard output and error go to the descriptor `output`, or else where this process's do.
absl::StatusOr<pid_t> StartChild(const std::vector<std::string>& words, char* const* variables,
                                 int output = -1);

// Runs a program that may hang, and returns the start of its standard output and error. It is
// killed once `limit` has passed, which gives kDeadlineExceeded. It is never waited for, since a
// process that is stuck in a driver does not end even then.
absl::StatusOr<std::string> OutputOf(const std::vector<std::string>& words, char* const* variables,
                                     absl::Duration limit);

}  // namespace rankwatch

#endif  // WATCHDOG_BASE_CHILD_H_
