// Finds the ranks of jobs that rankwatch did not start.

#ifndef WATCHDOG_INSPECT_JOBS_H_
#define WATCHDOG_INSPECT_JOBS_H_

#include <sys/types.h>

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace rankwatch::inspect {

struct FoundJob {
  std::string name;
  std::string slurm_job;
  int world_size = 0;
  bool one_machine = false;  // A rank that is not in `ranks` has no process.
  std::map<int, pid_t> ranks;
};

// For root, everyone's.
std::vector<pid_t> UsersProcesses();

// The jobs with ranks at or below `roots`. With no roots, the user's.
absl::StatusOr<std::vector<FoundJob>> FindJobs(const std::vector<pid_t>& roots,
                                               const std::string& py_spy);

}  // namespace rankwatch::inspect

#endif  // WATCHDOG_INSPECT_JOBS_H_
