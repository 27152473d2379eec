#ifndef COLLECTIVES_GPU_GPU_STEP_CLOCK_H_
#define COLLECTIVES_GPU_GPU_STEP_CLOCK_H_

#include <algorithm>
#include <cstdint>
#include <utility>

#include "collectives/journal/format.h"
#include "collectives/recorder/step_clock.h"

namespace rankwatch::gpu {

// Splits the steps of the stream that updates the weights. That stream either waits for NCCL and
// the gate, or has time of its own, in which it works or waits for its host. The hosts' clocks
// cannot tell these apart: when one GPU is slow, all hosts wait equally long.
class GpuStepClock {
 public:
  void Add(uint64_t own_ns, uint64_t waiting_ns) {
    own_ns_ += own_ns;
    waiting_ns_ += waiting_ns;
  }

  // For this long the host was seen to be ahead of a GPU that had work of its own.
  void AddGpuBound(uint64_t time_ns) { gpu_bound_ns_ += time_ns; }

  // Some of this step was not timed.
  void Spoil() { whole_ = false; }

  // Moves the step's times to the mark, and returns whether they are of a whole step. `host` is the
  // thread's clock when it queued the update.
  bool EndStep(const recorder::Times& host, journal::Mark& mark) {
    const recorder::Times before = std::exchange(host_, host);
    mark.gpu_ns = std::min(gpu_bound_ns_, own_ns_);
    // A sample can be longer than a step, and then counts towards the next ones.
    gpu_bound_ns_ = whole_ ? gpu_bound_ns_ - mark.gpu_ns : 0;
    // What the host did explains only the time in which the GPU waited for it.
    const uint64_t idle_ns = own_ns_ - mark.gpu_ns;
    const uint64_t for_peers_ns = std::min(host.for_peers_ns - before.for_peers_ns, idle_ns);
    mark.loading_ns = std::min(host.loading_ns - before.loading_ns, idle_ns - for_peers_ns);
    mark.compute_ns = own_ns_ - for_peers_ns - mark.loading_ns;
    mark.waiting_ns = waiting_ns_ + for_peers_ns;
    own_ns_ = waiting_ns_ = 0;
    return std::exchange(whole_, true);
  }

 private:
  bool whole_ = false;
  uint64_t own_ns_ = 0;
  uint64_t waiting_ns_ = 0;
  uint64_t gpu_bound_ns_ = 0;
  recorder::Times host_ = {};
};

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_GPU_STEP_CLOCK_H_
