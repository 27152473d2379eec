#ifndef WATCHDOG_ANALYSIS_HANGS_H_
#define WATCHDOG_ANALYSIS_HANGS_H_

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/episodes.h"
#include "watchdog/analysis/habits.h"
#include "watchdog/analysis/stack_book.h"
#include "watchdog/analysis/wait_graph.h"

namespace rankwatch {

// Explains a job that is not moving though its ranks live: DEADLOCK, STALL, STUCK_COLLECTIVE,
// NO_PROGRESS and LOST_CONTACT. Each of the first four rules out those after it.
class Hangs {
 public:
  Hangs(const JobContext& job, const Habits& habits, StackBook& stacks, Counters& counters);

  // Younger waits need not be in the graph.
  absl::Duration youngest_wait() const;

  // `members` are the processes that are in a communicator.
  void Tick(const WaitGraph& graph, const std::set<uint64_t>& members, absl::Time now);

  // Call when processes have been closed.
  void NoticeClosed();

  void AppendFindings(std::vector<proto::Finding>& findings) const;

 private:
  // Each returns whether its condition holds.
  bool CheckCycle(const WaitGraph& graph, absl::Time now);
  bool CheckChain(const WaitGraph& graph, absl::Time now);
  bool CheckStuck(const WaitGraph& graph, absl::Time now);
  bool CheckProgress(const std::set<uint64_t>& members, absl::Time now);
  void CheckContact(absl::Time now);

  // Adds the processes' stacks and the severity that a wait of this length has.
  void Complete(proto::Finding& finding, std::set<uint64_t> processes, absl::Time began,
                absl::Duration length, absl::Time now);
  void StandWait(proto::Finding finding, const Edges& edges, absl::Time now);

  absl::Duration patience() const;
  absl::Duration Idle(const Edge& edge, absl::Time now) const;

  const JobContext& job_;
  const Habits& habits_;
  StackBook& stacks_;
  Episodes waits_, progress_, contact_;
  std::set<uint64_t> waiters_;  // The processes of the open episode of `waits_`.
  absl::Time proven_at_;        // Of a deadlock.

  // When each process was last seen to have waited long for a peer.
  std::map<uint64_t, absl::Time> last_kept_waiting_;

  // When each wait last had a call that some member was not known to have started.
  using WaitId = std::pair<uint64_t, uint64_t>;  // The process's, and the wait's own.
  std::map<WaitId, absl::Time> last_incomplete_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_HANGS_H_
