#ifndef WATCHDOG_RUN_RUN_H_
#define WATCHDOG_RUN_RUN_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "watchdog/agent/agent.h"
#include "watchdog/run/coordinator_finder.h"

namespace rankwatch {

struct RunOptions {
  std::vector<std::string> command;
  pid_t attach_to = 0;  // In place of a command. Its variables are written to standard output.
  std::string out;      // Empty for a folder under rankwatch-out/.
  std::string check = "step";
  std::string keys = "on";
  std::string replicas = "on";
  std::string gpu_events = "on";
  bool repair = false;
  Agent::Options agent;  // The job is empty for the launcher's name, or one that no other job has.
  CoordinatorFinder::Options coordinator;
};

// Runs the command under an agent, and returns the exit status of `rankwatch run`. It does not
// return if the command dies of a signal, or has to run unwatched.
int Run(RunOptions options);

}  // namespace rankwatch

#endif  // WATCHDOG_RUN_RUN_H_
