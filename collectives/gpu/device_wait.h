#ifndef COLLECTIVES_GPU_DEVICE_WAIT_H_
#define COLLECTIVES_GPU_DEVICE_WAIT_H_

#include "collectives/gpu/launch_set.h"
#include "collectives/recorder/session.h"

namespace rankwatch::gpu {

// Lives while the calling thread waits for its GPU, and so for `launches`. Only the poller learns
// which of those have finished, so it is the poller that shows the wait.
class DeviceWait {
 public:
  explicit DeviceWait(const LaunchSet& launches);
  DeviceWait(const DeviceWait&) = delete;
  DeviceWait& operator=(const DeviceWait&) = delete;
  ~DeviceWait();

  // For the poller: whether some thread waits for its GPU, and for no unfinished launch.
  static bool AnyForOwnWork();
  static void ShowAll(recorder::Session& session);

 private:
  const LaunchSet launches_;
  const uint64_t tid_;
  journal::WaitSlot* slot_ = nullptr;
  DeviceWait* next_;
};

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_DEVICE_WAIT_H_
