#ifndef TOOLS_CLI_RUN_H_
#define TOOLS_CLI_RUN_H_

#include <set>
#include <string>
#include <vector>

#include "proto/report.pb.h"

namespace rankwatch::cli {

struct RunOptions {
  std::vector<std::string> command;
  std::string out;  // Empty for a new folder under rankwatch-out/.
  std::string check = "step";
  std::string keys = "on";
  std::set<proto::Finding::Kind> stop_on;
  std::string coordinator;  // Empty for one inside this process.
  std::string job;          // Empty for a name that no other job has.
};

// Runs the command under an agent, and returns the exit status of `rankwatch run`.
int Run(const RunOptions& options);

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_RUN_H_
