// How a rank has ended.

#ifndef WATCHDOG_ANALYSIS_RANKS_ENDS_H_
#define WATCHDOG_ANALYSIS_RANKS_ENDS_H_

#include <cstdint>
#include <set>
#include <string>
#include <tuple>

#include "proto/report.pb.h"
#include "watchdog/analysis/ranks/job_state.h"

namespace rankwatch {

enum class End {
  kWell,
  kTerminated,  // As launchers, schedulers and users end a process.
  kFollowed,    // Its communication failed first.
  kFailed,      // It chose a status other than zero.
  kDied,
};

End HowItEnded(const Life& life);

// Whether the process has ended, with no sign that anything was wrong.
bool EndedWell(const Life& life);

// It raised an exception or left of its own accord. A crash on its way out is neither.
bool EndedByItsCode(const Life& life);

// PyTorch's watchdog aborts a rank whose call has timed out.
bool AbortedInWait(const Life& life);

// Equal for ranks that ended alike: the exception's type and site, or the signal and the status.
using Manner = std::tuple<std::string, uint64_t, int, int>;
Manner MannerOf(const Life& life);

// Lists how those of the ranks that have ended did so, the causes first.
void ShowExits(const std::set<Participant>& ranks, const std::set<Participant>& causes,
               const JobState& job, proto::Finding& finding);

// Gives the finding the earliest step in which one of the `causes` failed, if any was in a step.
// Whether a peer had come to wait by then is a matter of chance.
void ShowFailedStep(const std::set<Participant>& causes, const JobState& job,
                    proto::Finding& finding);

// Adds what was unusual about the last steps of the `causes`, of which there is at least one.
void ShowLastNotes(const std::set<Participant>& causes, const JobState& job,
                   proto::Finding& finding);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_RANKS_ENDS_H_
