#include "collectives/gpu/poller.h"

#include <unistd.h>

#include <utility>

#include "collectives/gpu/device_lane.h"
#include "collectives/gpu/device_wait.h"
#include "collectives/recorder/responder.h"

namespace rankwatch::gpu {
namespace {

constexpr useconds_t kPollIntervalUs = 20'000;

void* Poll(void* argument) {
  auto& session = *static_cast<recorder::Session*>(argument);
  // In the default mode, a query from this thread would spoil another thread's graph capture.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  if (CudaDriver::Get()->exchange_capture_mode(&mode) != CUDA_SUCCESS) return nullptr;
  for (uint64_t last_ns = recorder::NowNs(); !session.exiting; usleep(kPollIntervalUs)) {
    const uint64_t now_ns = recorder::NowNs();
    const uint64_t elapsed_ns = now_ns - std::exchange(last_ns, now_ns);
    const bool host_waits = DeviceWait::AnyForOwnWork();
    DeviceLane::ForEach([&](DeviceLane& lane) { lane.Poll(elapsed_ns, host_waits); });
    DeviceLane::ForEach([](DeviceLane& lane) { lane.Show(); });
    DeviceWait::ShowAll(session);
  }
  return nullptr;
}

}  // namespace

void StartPoller(recorder::Session& session) { recorder::StartThread(Poll, &session); }

}  // namespace rankwatch::gpu
