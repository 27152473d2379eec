// The functions of rankwatch.h and of the PyTorch hook that need CUDA.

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

}  // extern "C"
