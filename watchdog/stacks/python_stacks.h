#ifndef WATCHDOG_STACKS_PYTHON_STACKS_H_
#define WATCHDOG_STACKS_PYTHON_STACKS_H_

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/events.pb.h"

namespace rankwatch {

// Reads the form of `py-spy dump --json`. A thread whose id is not given has zero.
absl::StatusOr<std::vector<proto::ThreadStack>> ParsePythonStacks(std::string_view json);

// What `py-spy dump --json` prints, with the frames' variables if `with_locals`.
absl::StatusOr<std::string> DumpWithPySpy(const std::string& program, pid_t pid, bool with_locals);

// Reads a process's memory without stopping it, which takes the right to trace it.
absl::StatusOr<std::vector<proto::ThreadStack>> RunPySpy(const std::string& program, pid_t pid);

}  // namespace rankwatch

#endif  // WATCHDOG_STACKS_PYTHON_STACKS_H_
