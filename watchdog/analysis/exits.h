#ifndef WATCHDOG_ANALYSIS_EXITS_H_
#define WATCHDOG_ANALYSIS_EXITS_H_

#include <optional>
#include <set>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/ends.h"
#include "watchdog/analysis/episodes.h"
#include "watchdog/analysis/stack_book.h"
#include "watchdog/analysis/wait_graph.h"

namespace rankwatch {

// Tells the rank whose end is a cause from those whose ends follow from it: RANK_EXITED. If ranks
// ended because they gave up waiting for a live one, the finding is a STALL.
class Exits {
 public:
  // How long peers may wait for a rank that has gone, before the job is stopped.
  static constexpr absl::Duration kWaitTime = absl::Seconds(5);

  Exits(const JobContext& job, const StackBook& stacks, Counters& counters)
      : job_(job), stacks_(stacks), episodes_(counters) {}

  // Ranks that end between these times get no blame.
  void Excuse(absl::Time from, absl::Time until);

  // If all before it are gone and one of them had its rank, the job has been started again.
  void NoticeRank(Participant who, absl::Time now);

  // `graph` has the live processes' waits. Returns whether one of them is for a rank that is gone.
  // `unanswered` has calls that some rank left without making, whether or not they were waited for:
  // the root of a small broadcast, for one, goes on alone.
  bool Tick(const WaitGraph& graph, const WaitGraph& unanswered, absl::Time now);

  // Call when processes have been closed.
  void NoticeClosed() { episodes_.EndIfClosed(job_.lives); }

  // Adds the ranks of its family that ended badly to a finding that explains them.
  void ShowAsConsequences(proto::Finding& finding) const;

  void AppendFindings(std::vector<proto::Finding>& findings) const {
    episodes_.AppendFindings(findings);
  }

 private:
  // The ranks of the latest start of the job that have gone, and are not excused.
  std::set<Participant> Gone() const;
  // A finding is about one family, so this leaves only one's ranks and waits.
  void KeepOneFamily(std::set<Participant>& gone, Edges& waiting);
  std::set<Participant> Causes(const std::set<Participant>& gone, const Edges& waiting,
                               const Edges& failed) const;
  bool Survived(const std::set<Participant>& gone) const;
  void DescribeGivingUp(const WaitGraph& last_waits, const Edges& gave_up,
                        proto::Finding& finding) const;

  // Returns the ranks that ended well, but without a call that their peers made.
  std::set<Participant> DescribeSkipping(const WaitGraph& unanswered,
                                         const std::set<Participant>& gone,
                                         proto::Finding& finding) const;

  const JobContext& job_;
  const StackBook& stacks_;
  Episodes episodes_;
  std::set<uint64_t> ranks_;  // The processes of the latest start.
  absl::Time started_ = absl::InfinitePast();
  absl::Time excused_from_ = absl::InfiniteFuture();
  absl::Time excused_until_ = absl::InfinitePast();
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_EXITS_H_
