#ifndef WATCHDOG_ANALYSIS_RANKS_JOB_STATE_H_
#define WATCHDOG_ANALYSIS_RANKS_JOB_STATE_H_

#include <algorithm>
#include <cstdint>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "watchdog/analysis/ranks/call_history.h"
#include "watchdog/analysis/ranks/connected_processes.h"
#include "watchdog/analysis/ranks/definitions.h"
#include "watchdog/analysis/ranks/life.h"
#include "watchdog/analysis/ranks/processes.h"

namespace rankwatch {

// How long a cycle of waits must have stood.
inline constexpr absl::Duration kCycleTime = absl::Seconds(1);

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

  // How long a wait must have lasted to be reported.
  absl::Duration patience() const { return std::min(stall_after, timeout); }

  // No detector looks at a wait that is younger.
  absl::Duration youngest_wait() const { return std::min(kCycleTime, patience() / 2); }
};

// Numbers a job's events and findings, and counts the changes to its findings.
struct Counters {
  uint64_t ordinal = 0;
  uint64_t revision = 0;
};

// What is known of a job apart from its communicators.
struct JobState {
  Policy policy;
  Definitions definitions;
  Processes processes;
  Lives lives;
  ConnectedProcesses connected;
  CallHistory history;
  absl::Duration lag;       // By how much the events may be behind the ranks.
  bool summarised = false;  // Some events have come only as a summary.
  int agents = 1, agents_expected = 0;

  // Whether an agent has been heard of on every machine that the launcher told of.
  bool all_in_sight() const { return agents >= std::max(agents_expected, processes.nodes()); }

  const Life& life(uint64_t process) const {
    static const Life kUnknown;
    const auto found = lives.find(process);
    return found == lives.end() ? kUnknown : found->second;
  }
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_RANKS_JOB_STATE_H_
