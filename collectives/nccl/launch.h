#ifndef COLLECTIVES_NCCL_LAUNCH_H_
#define COLLECTIVES_NCCL_LAUNCH_H_

#include <nccl.h>

#include <cstdint>

#include "collectives/gpu/device_lane.h"
#include "collectives/recorder/waits.h"

namespace rankwatch::nccl {

// The calls that this thread is about to hand to NCCL at once: one, or a group. While NCCL has
// them, they are the thread's wait, and after that their streams'.
class Launch {
 public:
  static Launch& Get();

  // `own` is false for a call that the PyTorch hook recorded, which shows the thread's waits too.
  void Add(const recorder::Awaited& call, cudaStream_t stream, uint64_t site, bool own);
  void Clear() { size_ = 0; }

  // Call just before and just after NCCL.
  void Begin(recorder::Session& session);
  void End(recorder::Session& session, ncclResult_t result);

 private:
  [[gnu::flatten, gnu::noinline]] void StartOnLanes(recorder::Session& session);

  uint32_t size_ = 0;
  bool followed_ = false;  // Whether `lanes_` is filled in.
  bool own_ = false;
  uint64_t site_ = 0;
  recorder::Awaited calls_[journal::kMaxAwaited] = {};
  cudaStream_t streams_[journal::kMaxAwaited] = {};
  gpu::DeviceLane* lanes_[journal::kMaxAwaited] = {};
};

}  // namespace rankwatch::nccl

#endif  // COLLECTIVES_NCCL_LAUNCH_H_
