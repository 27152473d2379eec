#ifndef WATCHDOG_ANALYSIS_MODEL_HELD_GATES_H_
#define WATCHDOG_ANALYSIS_MODEL_HELD_GATES_H_

#include <cstdint>
#include <map>
#include <vector>

#include "absl/time/time.h"
#include "proto/events.pb.h"
#include "watchdog/analysis/model/wait_graph.h"

namespace rankwatch {

// A gate waits for a late rank for as long as the job itself would. But a correct job may go on
// without a rank's call, as a broadcast's root does, and that rank may be waiting for what the gate
// holds back. This finds the gates that are all that keeps a job from moving.
class HeldGates {
 public:
  static constexpr absl::Duration kPatience = absl::Seconds(20);
  // For a wait that is only presumed. It is PyTorch's own timeout on NCCL.
  static constexpr absl::Duration kPatienceIfPresumed = absl::Minutes(10);

  explicit HeldGates(const JobModel& job) : job_(job) {}

  // Takes in the calls that an agent's gates wait for.
  void Add(const proto::Batch& batch, absl::Time now);

  // Returns the communicators whose gates are to stop waiting for the members that lag.
  std::vector<uint64_t> Tick(const WaitGraph& graph, absl::Time now);

 private:
  struct Gate {
    uint64_t awaited = 0;
    uint64_t verified = 0;
    absl::Time since;  // When `verified` last moved.
  };

  bool HoldsTheJob(const Communicator& communicator, const Gate& gate, const WaitGraph& graph,
                   absl::Time now) const;

  const JobModel& job_;
  std::map<uint64_t, Gate> gates_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_MODEL_HELD_GATES_H_
