#ifndef COLLECTIVES_GPU_DEVICE_LANE_H_
#define COLLECTIVES_GPU_DEVICE_LANE_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "collectives/gpu/cuda_driver.h"
#include "collectives/gpu/gpu_step_clock.h"
#include "collectives/gpu/launch_set.h"
#include "collectives/recorder/waits.h"

namespace rankwatch::gpu {

// Follows the GPU along one stream, with a CUDA event before each launch of NCCL calls and another
// after it. On the stream that updates the weights, the gate and each wait for another lane are
// launches too, with no calls, so that they are timed. The poller's thread reads the events.
// Nobody ever waits for a lane: one that is full or in use lets the launch go by.
class DeviceLane {
 public:
  static constexpr uint32_t kMaxLanes = 64;

  // Returns null past the last lane.
  static DeviceLane* At(uint32_t index) { return lanes_[index].load(std::memory_order_acquire); }

  template <typename Visit>
  static void ForEach(Visit visit) {
    for (uint32_t i = 0; i < kMaxLanes && At(i) != nullptr; ++i) visit(*At(i));
  }

  // Call one of these just before the launch. They return null if it is not to be followed, and
  // otherwise the lane, which is this thread's until Finish.
  static DeviceLane* StartCalls(recorder::Session& session, CUstream stream,
                                std::span<const recorder::Awaited> calls, uint64_t site);
  static DeviceLane* StartGate(recorder::Session& session, CUstream stream, bool update);
  static DeviceLane* StartWaitFor(const LaunchSet& launches, CUstream stream, uint64_t stream_key);
  [[gnu::noinline]] void Finish(bool launched);

  // The unfinished launches of the current context, or those up to a member's last.
  static LaunchSet LaunchesOfContext();
  static LaunchSet LaunchesOf(recorder::MemberId member);

  uint32_t index() const { return index_; }
  uint64_t finished() const { return finished_; }

  // The rest is for the poller's thread.

  // Notes how far the GPU has come, `elapsed_ns` after the last time.
  void Poll(uint64_t elapsed_ns, bool host_waits);

  // Shows the oldest unfinished calls as a wait. Call after every lane has been polled.
  void Show();

  // If the GPU is in a launch of calls that is among `launches`, adds those to `wait`.
  void AppendRunning(const LaunchSet& launches, journal::Wait& wait) const;

 private:
  static constexpr uint32_t kMaxLaunches = 1024;
  static constexpr uint32_t kMaxCalls = 4096;

  // Its events are made once, and used again each time round.
  struct Launch {
    CUevent start;
    CUevent end;
    uint64_t site;
    int64_t step;
    uint64_t first_call;
    uint32_t call_count;
    uint32_t thread;
    bool after_gap;  // A launch before it was not followed.
    bool ends_step;
    recorder::Times host;  // With `ends_step`.
    LaunchSet after;
  };

  // The oldest unfinished launch that has calls.
  struct Head {
    uint64_t launch;
    recorder::WaitState state;
    bool operator==(const Head&) const = default;
  };

  static DeviceLane* Find(recorder::Session& session, CUstream stream);
  Launch* Start(std::span<const recorder::Awaited> calls);
  bool Pending(const Launch& launch, CUevent event) const;
  void Time(uint64_t number);
  void AppendCalls(uint64_t number, bool behind, journal::Wait& wait) const;

  Launch& launch(uint64_t number) { return launches_[number % kMaxLaunches]; }
  const Launch& launch(uint64_t number) const { return launches_[number % kMaxLaunches]; }

  static constinit std::atomic<DeviceLane*> lanes_[kMaxLanes];

  recorder::Session* session_;
  uint32_t index_;
  uint64_t stream_key_;
  unsigned long long context_id_;
  CUcontext context_;
  CUstream stream_;
  std::atomic<bool> timed_;
  std::atomic<bool> in_use_;
  std::atomic<bool> gap_;

  // Written by whoever has the lane.
  std::atomic<uint64_t> launched_;
  uint64_t calls_launched_;
  int64_t last_update_step_;
  Launch launches_[kMaxLaunches];
  recorder::Awaited calls_[kMaxCalls];

  // Written by the poller.
  std::atomic<uint64_t> finished_;
  std::atomic<uint64_t> calls_finished_;
  std::optional<Head> head_, shown_;
  bool head_has_stood_;  // It was the same at the poll before. Nearly every launch ends sooner.
  journal::WaitSlot* slot_;
  GpuStepClock clock_;
};

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_DEVICE_LANE_H_
