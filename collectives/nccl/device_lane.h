#ifndef COLLECTIVES_NCCL_DEVICE_LANE_H_
#define COLLECTIVES_NCCL_DEVICE_LANE_H_

#include <atomic>
#include <cstdint>
#include <span>

#include "collectives/nccl/cuda_driver.h"
#include "collectives/recorder/waits.h"

namespace rankwatch::nccl {

// Follows the GPU along one stream, with a CUDA event before each launch of NCCL calls and another
// after it. A thread of its own polls the events, and shows the oldest unfinished launch as a wait.
// Nobody ever waits for a lane: one that is full or in use lets the launch go by.
class DeviceLane {
 public:
  // Call just before the launch. Returns null if it is not to be followed, and otherwise the lane,
  // which is this thread's until Finish.
  static DeviceLane* Start(recorder::Session& session, CUstream stream,
                           std::span<const recorder::Awaited> calls, uint64_t site);
  void Finish(bool launched);

 private:
  static constexpr uint32_t kMaxLanes = 64;
  static constexpr uint32_t kMaxLaunches = 1024;
  static constexpr uint32_t kMaxCalls = 4;

  // Its events are made once, and used again each time round.
  struct Launch {
    CUevent start;
    CUevent end;
    uint64_t site;
    int64_t step;
    uint32_t count;
    recorder::Awaited calls[kMaxCalls];
  };

  static DeviceLane* Find(recorder::Session& session, CUstream stream, CUcontext context);
  static void* PollAll(void* session);
  bool MakeEvents(Launch& launch);
  void Poll();
  void Show(uint64_t oldest, uint64_t end, recorder::WaitState state);

  static constinit std::atomic<DeviceLane*> lanes_[kMaxLanes];

  recorder::Session* session_;
  uint64_t key_;
  CUcontext context_;
  CUstream stream_;
  journal::WaitSlot* slot_;
  std::atomic<bool> in_use_;
  std::atomic<uint64_t> launched_;  // Advanced by whoever has the lane.
  std::atomic<uint64_t> finished_;  // Advanced by the poller, which owns the next field too.
  uint64_t shown_;                  // The launch in the slot, plus one.
  Launch launches_[kMaxLaunches];
};

}  // namespace rankwatch::nccl

#endif  // COLLECTIVES_NCCL_DEVICE_LANE_H_
