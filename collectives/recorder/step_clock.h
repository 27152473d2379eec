#ifndef COLLECTIVES_RECORDER_STEP_CLOCK_H_
#define COLLECTIVES_RECORDER_STEP_CLOCK_H_

#include <cstdint>

#include "collectives/journal/format.h"
#include "collectives/recorder/session.h"

namespace rankwatch::recorder {

// Splits the calling thread's steps into data loading, compute and waiting. It reads no clock in a
// thread that marks no steps.
class StepClock {
 public:
  // A wait inside data loading counts as waiting.
  void SetLoading(bool loading) { Set(loading_, loading); }
  void SetWaiting(bool waiting) { Set(waiting_, waiting); }

  // Moves the times of the step that is ending to the mark of the next.
  void StartStep(journal::Mark& mark) {
    if (since_ns_ != 0) Charge(mark.time_ns);
    since_ns_ = mark.time_ns;
    mark.loading_ns = loading_ns_;
    mark.compute_ns = compute_ns_;
    mark.waiting_ns = waiting_ns_;
    loading_ns_ = compute_ns_ = waiting_ns_ = 0;
  }

 private:
  void Set(bool& flag, bool value) {
    if (flag != value && since_ns_ != 0) Charge(NowNs());
    flag = value;
  }

  void Charge(uint64_t now_ns) {
    (waiting_ ? waiting_ns_ : loading_ ? loading_ns_ : compute_ns_) += now_ns - since_ns_;
    since_ns_ = now_ns;
  }

  bool loading_ = false;
  bool waiting_ = false;
  uint64_t since_ns_ = 0;
  uint64_t loading_ns_ = 0;
  uint64_t compute_ns_ = 0;
  uint64_t waiting_ns_ = 0;
};

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_STEP_CLOCK_H_
