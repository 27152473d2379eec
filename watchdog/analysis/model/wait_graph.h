#ifndef WATCHDOG_ANALYSIS_MODEL_WAIT_GRAPH_H_
#define WATCHDOG_ANALYSIS_MODEL_WAIT_GRAPH_H_

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/model/job_model.h"

namespace rankwatch {

// A member that a call is still waiting for.
struct Missing {
  Participant who;
  // The call cannot end without it. A broadcast's receiver, for one, may need only the root.
  bool certain = false;
  // It has not joined, and this is only the process most likely to be it.
  bool guessed = false;
  // It has made the call, which its GPU has not started: `behind` is what is ahead on its stream.
  const StandingWait* behind = nullptr;
};

// What one call is waiting for. The ranks that wait in one collective share it.
struct Need {
  std::vector<Missing> missing;
  std::vector<Participant> present;
  // Some member is out of sight, or its records may have been lost.
  bool blind = false;
};

struct Edge {
  Participant who;
  const StandingWait* standing;
  const proto::AwaitedCall* call;
  const Need* need;

  bool overtaken() const { return standing->wait.state() == proto::Wait::OVERTAKEN; }

  // A GPU that has not reached the call is not waiting in it yet.
  bool for_peer() const {
    return standing->wait.state() != proto::Wait::QUEUED && !overtaken() &&
           std::ranges::any_of(need->missing, [&](const Missing& each) { return each.who != who; });
  }

  bool held() const { return Holds(standing->wait); }
};

using Edges = std::vector<const Edge*>;

// Who waits for whom at one moment. It points into the job's state, and lasts until that changes.
class WaitGraph {
 public:
  explicit WaitGraph(const JobModel& job) : job_(job) {}

  void Add(uint64_t process, const StandingWait& standing);

  Edges Where(absl::FunctionRef<bool(const Edge&)> wanted) const;

  // Lists who waits in what for whom.
  void Show(const Edges& edges, proto::Finding& finding) const;

 private:
  using NeedKey = std::tuple<uint64_t, int, uint64_t, int, int, int, bool>;

  Need CallNeed(const Communicator& communicator, const proto::AwaitedCall& call);
  Need MeetingNeed(const Communicator& communicator, const proto::AwaitedCall& call);
  Need RendezvousNeed(Participant who);

  // Who is to be a rank that has not joined.
  Missing Expected(const Communicator& communicator, int rank, Participant waiter);
  Missing Guess(int global_rank);

  const JobModel& job_;
  std::deque<Edge> edges_;
  std::map<NeedKey, Need> needs_;
  std::optional<std::map<int, Participant>> guesses_;
};

struct Chain {
  // Those that the chain ends at: ranks that wait for nobody or, if there are none, a cycle.
  std::set<Participant> far_ends;
  bool cycle = false;
  Edges edges;
};

// Follows `roots` along `edges`, which include them.
Chain FollowChain(const Edges& roots, const Edges& edges);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_MODEL_WAIT_GRAPH_H_
