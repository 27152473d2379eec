#ifndef WATCHDOG_COORDINATOR_FAMILY_REPORT_H_
#define WATCHDOG_COORDINATOR_FAMILY_REPORT_H_

#include <cstdint>

#include "absl/container/btree_set.h"
#include "proto/coordinator.pb.h"
#include "watchdog/analysis/ranks/connected_processes.h"

namespace rankwatch {

struct AgentProcesses {
  absl::btree_set<uint64_t> running;
  absl::btree_set<uint64_t> ranks;  // Also those that have ended.
};

// Leaves in the verdict's report only what concerns one agent, and lists which of its processes
// each error is about. The tasks of one Slurm step, for one, may be unrelated programs.
void KeepOwnFamilies(const AgentProcesses& agent, const ConnectedProcesses& connected,
                     bool only_agent, proto::Verdict& verdict);

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_FAMILY_REPORT_H_
