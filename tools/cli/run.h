#ifndef TOOLS_CLI_RUN_H_
#define TOOLS_CLI_RUN_H_

#include <string>
#include <vector>

#include "watchdog/agent/agent.h"

namespace rankwatch::cli {

struct RunOptions {
  std::vector<std::string> command;
  std::string out;  // Empty for a new folder under rankwatch-out/.
  std::string check = "step";
  std::string keys = "on";
  std::string gpu_events = "on";
  Agent::Options agent;     // The job is empty for a name that no other job has.
  std::string coordinator;  // Empty for one inside this process.
};

// Runs the command under an agent, and returns the exit status of `rankwatch run`.
int Run(RunOptions options);

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_RUN_H_
