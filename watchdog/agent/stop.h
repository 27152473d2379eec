#ifndef WATCHDOG_AGENT_STOP_H_
#define WATCHDOG_AGENT_STOP_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/agent/process_table.h"

namespace rankwatch {

struct StopPlan {
  std::vector<ProcessId> ranks;
  // After a mismatch, handlers for SIGTERM would run collectives and save bad state.
  bool terminate_first;
  // How long checkpoints may take to finish, in all.
  absl::Duration grace;
  // Returns after a moment, in which the agent goes on with its other work.
  std::function<void()> pause;
  std::function<void(const std::string&)> say;
};

// Kills the ranks and what they have started, once their checkpoints are written. Their launcher is
// left to see them go.
void StopRanks(const StopPlan& plan);

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_STOP_H_
