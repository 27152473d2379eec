#ifndef WATCHDOG_AGENT_CONTROL_VICTIMS_H_
#define WATCHDOG_AGENT_CONTROL_VICTIMS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "proto/coordinator.pb.h"
#include "watchdog/agent/control/process_table.h"
#include "watchdog/agent/journals/journals.h"

namespace rankwatch {

// The processes of one agent that an error is to stop.
struct Victims {
  std::vector<uint64_t> ids;  // Of those that have a journal.
  std::vector<ProcessId> ranks;
  std::vector<ProcessId> spared;
};

// `family` is null for an error of the whole job. `lone` is the command, if it may be a rank that
// has shown no sign of it.
Victims FindVictims(const proto::Family* family, const Journals& journals,
                    const std::optional<ProcessId>& lone);

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_CONTROL_VICTIMS_H_
