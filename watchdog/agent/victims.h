#ifndef WATCHDOG_AGENT_VICTIMS_H_
#define WATCHDOG_AGENT_VICTIMS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "proto/coordinator.pb.h"
#include "watchdog/agent/journals.h"
#include "watchdog/agent/process_table.h"

namespace rankwatch {

// The processes of one agent that an error is to stop.
struct Victims {
  std::vector<uint64_t> ids;  // Of those that have a journal.
  std::vector<ProcessId> ranks;
  std::vector<ProcessId> spared;
};

// `kin` is null for an error of the whole job. `lone` is the command, if it may be a rank that has
// shown no sign of it.
Victims FindVictims(const proto::Kin* kin, const Journals& journals,
                    const std::optional<ProcessId>& lone);

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_VICTIMS_H_
