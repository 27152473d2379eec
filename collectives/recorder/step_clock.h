#ifndef COLLECTIVES_RECORDER_STEP_CLOCK_H_
#define COLLECTIVES_RECORDER_STEP_CLOCK_H_

#include <cstdint>
#include <utility>

#include "collectives/journal/format.h"
#include "collectives/recorder/session.h"

namespace rankwatch::recorder {

// Where a thread's time has gone since its first step.
struct Times {
  uint64_t loading_ns;
  uint64_t compute_ns;
  uint64_t for_peers_ns;
  uint64_t for_gpu_ns;
};

// Splits the calling thread's steps into data loading, compute and waiting. It reads no clock in a
// thread that marks no steps.
class StepClock {
 public:
  // A wait inside data loading counts as waiting.
  void SetLoading(bool loading) { Set(loading_, loading); }
  void SetWaiting(bool for_peers) { Set(for_peers_, for_peers); }
  void SetWaitingForGpu(bool for_gpu) { Set(for_gpu_, for_gpu); }

  const Times& totals() const { return totals_; }

  // Moves the times of the step that is ending to the mark of the next.
  void StartStep(journal::Mark& mark) {
    if (since_ns_ != 0) CountUpTo(mark.time_ns);
    since_ns_ = mark.time_ns;
    const Times before = std::exchange(at_step_, totals_);
    mark.loading_ns = totals_.loading_ns - before.loading_ns;
    mark.compute_ns = totals_.compute_ns - before.compute_ns;
    mark.waiting_ns =
        totals_.for_peers_ns - before.for_peers_ns + totals_.for_gpu_ns - before.for_gpu_ns;
  }

 private:
  void Set(bool& flag, bool value) {
    if (flag != value && since_ns_ != 0) CountUpTo(NowNs());
    flag = value;
  }

  void CountUpTo(uint64_t now_ns) {
    uint64_t& total = for_gpu_     ? totals_.for_gpu_ns
                      : for_peers_ ? totals_.for_peers_ns
                      : loading_   ? totals_.loading_ns
                                   : totals_.compute_ns;
    total += now_ns - std::exchange(since_ns_, now_ns);
  }

  bool loading_ = false;
  bool for_peers_ = false;
  bool for_gpu_ = false;
  uint64_t since_ns_ = 0;
  Times totals_ = {};
  Times at_step_ = {};
};

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_STEP_CLOCK_H_
