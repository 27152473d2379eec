#ifndef WATCHDOG_ANALYSIS_JOB_CONTEXT_H_
#define WATCHDOG_ANALYSIS_JOB_CONTEXT_H_

#include <algorithm>
#include <cstdint>
#include <functional>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/definitions.h"
#include "watchdog/analysis/kinship.h"
#include "watchdog/analysis/life.h"
#include "watchdog/analysis/processes.h"

namespace rankwatch {

class Communicator;

// What the user has asked for. The sets hold kinds of finding.
struct Policy {
  // Checking goes on past a mismatch of these kinds.
  absl::flat_hash_set<int> tolerated;
  // Warnings of these kinds are errors.
  absl::flat_hash_set<int> escalated;
  absl::Duration stall_after = absl::Seconds(30);
  absl::Duration timeout = absl::InfiniteDuration();
  // The job is dead, and its waits are as it left them: none will end, and no stack will come.
  bool post_mortem = false;
  // Past one of these, the analysis gives up on the job.
  int max_ranks = 1 << 20;
  int64_t max_bytes = INT64_MAX;
  int64_t max_definition_bytes = INT64_MAX;
};

// What all of a job's detectors share.
struct JobContext {
  Policy policy;
  Definitions definitions;
  Processes processes;
  Lives lives;
  Kinship kinship;
  absl::Duration lag;       // By how much the events may be behind the ranks.
  bool summarised = false;  // Some events have come only as a summary.
  int agents = 1, agents_expected = 0;
  // Returns null for a communicator that is not known, or no longer.
  std::function<const Communicator*(uint64_t id)> find;

  // Whether an agent has been heard of on every machine that the launcher told of.
  bool all_in_sight() const { return agents >= std::max(agents_expected, processes.nodes()); }

  const Life& life(uint64_t process) const {
    static const Life kUnknown;
    const auto found = lives.find(process);
    return found == lives.end() ? kUnknown : found->second;
  }
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_JOB_CONTEXT_H_
