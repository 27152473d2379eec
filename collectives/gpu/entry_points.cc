// The functions of rankwatch.h and of the PyTorch hook that need CUDA.

#include <cstdlib>
#include <new>
#include <span>

#include "collectives/gpu/device_lane.h"
#include "collectives/gpu/device_wait.h"
#include "collectives/gpu/runtime_calls.h"
#include "collectives/gpu/stream_gate.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/thread_state.h"
#include "rankwatch/rankwatch.h"

namespace gpu = rankwatch::gpu;
namespace recorder = rankwatch::recorder;
using recorder::Session;

extern "C" {

void rankwatch_before_update_on(void* stream) {
  recorder::ThreadState::Get().set_holds_streams(true);
  if (Session* session = Session::Get()) {
    gpu::HoldStream(*session, static_cast<CUstream>(stream), /*update=*/true);
  }
}

RANKWATCH_API void rankwatch_hook_device(uint32_t member, int device, uint64_t identity,
                                         bool on_nccl) {
  Session* session = Session::Get();
  if (session == nullptr) return;
  // Other backends wait on the host, where the hook sees it.
  if (!on_nccl) recorder::RecordFollowed(*session, member, true);
  recorder::RecordDevice(*session, member, device, identity);
  if (!on_nccl) return;
  gpu::WatchRuntimeCalls();
  gpu::PrepareStreamGate(*session);
}

RANKWATCH_API void rankwatch_hook_hold_stream(void* stream, bool update) {
  if (Session* session = Session::Get()) {
    gpu::HoldStream(*session, static_cast<CUstream>(stream), update);
  }
}

RANKWATCH_API void rankwatch_hook_await_held_streams() { gpu::AwaitHeldStreams(); }

RANKWATCH_API uint64_t rankwatch_hook_device_synchronizations() {
  return gpu::DeviceSynchronizations();
}

// Between these two, PyTorch ends the members' communicators, and waits for their calls first.
RANKWATCH_API void* rankwatch_hook_begin_flush(const uint32_t* members, size_t count) {
  void* memory = Session::Get() != nullptr ? std::malloc(sizeof(gpu::DeviceWait)) : nullptr;
  if (memory == nullptr) return nullptr;
  gpu::LaunchSet launches;
  for (const uint32_t member : std::span(members, count)) {
    launches.Add(gpu::DeviceLane::LaunchesOf(member));
  }
  return new (memory) gpu::DeviceWait(launches);
}

RANKWATCH_API void rankwatch_hook_end_flush(void* wait) {
  if (wait != nullptr) static_cast<gpu::DeviceWait*>(wait)->~DeviceWait();
  std::free(wait);
}

}  // extern "C"
