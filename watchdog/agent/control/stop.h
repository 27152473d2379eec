#ifndef WATCHDOG_AGENT_CONTROL_STOP_H_
#define WATCHDOG_AGENT_CONTROL_STOP_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/agent/control/checkpoints.h"
#include "watchdog/agent/control/process_table.h"

namespace rankwatch {

struct StopPlan {
  std::vector<ProcessId> ranks;
  std::vector<ProcessId> spared;  // Other ranks, which these may have started.
  // After a mismatch, handlers for SIGTERM would run collectives and save bad state.
  bool terminate_first;
  // How long checkpoints may take to finish, in all.
  absl::Duration grace;
  std::function<Saving(const ProcessId&)> saving;
  // Says that nothing here is being saved, and returns whether that holds under the other agents.
  std::function<bool()> all_have_saved;
  // Returns after a moment, in which the agent goes on with its other work.
  std::function<void()> pause;
  std::function<void(const std::string&)> say;
};

struct StopOutcome {
  std::vector<std::string> cut_off;  // The files of checkpoints that outlasted the grace.
  std::vector<ProcessId> survivors;
};

// Kills the ranks and their workers, once the job's checkpoints are written. To all else, it is as
// if they had crashed.
StopOutcome StopRanks(const StopPlan& plan);

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_CONTROL_STOP_H_
