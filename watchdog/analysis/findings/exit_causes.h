#ifndef WATCHDOG_ANALYSIS_FINDINGS_EXIT_CAUSES_H_
#define WATCHDOG_ANALYSIS_FINDINGS_EXIT_CAUSES_H_

#include <set>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/model/wait_graph.h"

namespace rankwatch {

// How long peers may wait for a rank that has gone, before the job is stopped.
inline constexpr absl::Duration kWaitTime = absl::Seconds(5);

// The ranks that an edge waits for. One that died in the middle of the call counts too.
std::vector<Participant> AwaitedBy(const Edge& edge, const JobModel& job);

// Of the ranks that are `gone`, those whose end explains the others'. `waiting` has the live ranks'
// waits for them, and `failed` the waits in which ranks ended.
std::set<Participant> ExitCauses(const JobModel& job, const std::set<Participant>& gone,
                                 const Edges& waiting, const Edges& failed);

// The ranks that ended well with a send still on its way, so that its receive failed. Gives the
// finding the site of the send.
std::set<Participant> SendersThatLeft(const JobModel& job, const std::set<Participant>& gone,
                                      const Edges& failed, proto::Finding& finding);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDINGS_EXIT_CAUSES_H_
