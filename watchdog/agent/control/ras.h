#ifndef WATCHDOG_AGENT_CONTROL_RAS_H_
#define WATCHDOG_AGENT_CONTROL_RAS_H_

#include <string>
#include <vector>

#include "watchdog/agent/control/process_table.h"

namespace rankwatch {

// Returns the status that NCCL's RAS service gives, a line each. Returns nothing unless every
// listener on its port is one of `ranks` or of their job. A query can crash some releases of NCCL,
// so this is only for a job that is about to be stopped. It can take some seconds.
std::vector<std::string> AskRas(const std::vector<ProcessId>& ranks);

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_CONTROL_RAS_H_
