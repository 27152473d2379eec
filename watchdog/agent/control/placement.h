#ifndef WATCHDOG_AGENT_CONTROL_PLACEMENT_H_
#define WATCHDOG_AGENT_CONTROL_PLACEMENT_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

namespace rankwatch {

// What an agent's launcher says of the job that it is a part of.
struct Placement {
  // The same for all of the job's agents. Empty if this agent is the job's only one.
  std::string job;
  uint32_t agents = 0;  // Zero if that is not known.
  uint32_t attempt = 0;
  // The scheduler's name for the allocation, if there is one. Its user is on another machine.
  std::string allocation;
};

// `variable` returns an environment variable's value, or nothing. `command` may start torchrun.
Placement FindPlacement(absl::FunctionRef<std::string(const char*)> variable,
                        const std::vector<std::string>& command);

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_CONTROL_PLACEMENT_H_
