#include "collectives/gpu/runtime_calls.h"

#include <cuda_runtime_api.h>

#include <atomic>

#include "collectives/gpu/cuda_driver.h"
#include "collectives/gpu/device_lane.h"
#include "collectives/gpu/device_wait.h"
#include "collectives/gpu/imports.h"
#include "collectives/gpu/stream_order.h"

namespace rankwatch::gpu {
namespace {

// The function that `kReplacement` stands in for.
template <auto kReplacement>
constinit std::atomic<void*> original = nullptr;

template <auto kReplacement, typename... Args>
cudaError_t Forward(Args... args) {
  return reinterpret_cast<decltype(kReplacement)>(original<kReplacement>.load())(args...);
}

// A forked child has no session, and must not touch locks that its parent's threads may have held.
bool Watched() { return recorder::Session::Get() != nullptr; }
bool HasLanes() { return DeviceLane::At(0) != nullptr && Watched(); }

LaunchSet Before(cudaStream_t stream) {
  return HasLanes() ? LaunchesBeforeStream(CudaDriver::Get()->StreamKey(stream)) : LaunchSet();
}

template <auto kReplacement, typename... Args>
cudaError_t WaitFor(const LaunchSet& launches, Args... args) {
  if (!Watched()) return Forward<kReplacement>(args...);
  const DeviceWait wait(launches);
  return Forward<kReplacement>(args...);
}

cudaError_t StreamSynchronize(cudaStream_t stream) {
  return WaitFor<StreamSynchronize>(Before(stream), stream);
}

cudaError_t EventSynchronize(cudaEvent_t event) {
  return WaitFor<EventSynchronize>(HasLanes() ? LaunchesBeforeEvent(event) : LaunchSet(), event);
}

constinit std::atomic<uint64_t> device_synchronizations = 0;

cudaError_t DeviceSynchronize() {
  ++device_synchronizations;
  return WaitFor<DeviceSynchronize>(HasLanes() ? DeviceLane::LaunchesOfContext() : LaunchSet());
}

// It synchronises the device first.
cudaError_t Free(void* memory) {
  return WaitFor<Free>(HasLanes() ? DeviceLane::LaunchesOfContext() : LaunchSet(), memory);
}

cudaError_t Memcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  return WaitFor<Memcpy>(Before(nullptr), to, from, bytes, kind);
}

// A copy to memory that is not pinned returns only when it is complete.
cudaError_t MemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                        cudaStream_t stream) {
  return kind == cudaMemcpyDeviceToHost || kind == cudaMemcpyDefault
             ? WaitFor<MemcpyAsync>(Before(stream), to, from, bytes, kind, stream)
             : Forward<MemcpyAsync>(to, from, bytes, kind, stream);
}

cudaError_t NoteRecorded(cudaEvent_t event, cudaStream_t stream, cudaError_t result) {
  if (result != cudaSuccess || !HasLanes()) return result;
  const LaunchSet launches = Before(stream);
  // In a capture, the event only links the nodes of a graph.
  const bool follows = !launches.empty() && !CudaDriver::Get()->Capturing(stream);
  OrderEventAfter(event, follows ? launches : LaunchSet());
  return result;
}

cudaError_t EventRecord(cudaEvent_t event, cudaStream_t stream) {
  return NoteRecorded(event, stream, Forward<EventRecord>(event, stream));
}

cudaError_t EventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return NoteRecorded(event, stream, Forward<EventRecordWithFlags>(event, stream, flags));
}

cudaError_t EventDestroy(cudaEvent_t event) {
  if (HasLanes()) OrderEventAfter(event, {});
  return Forward<EventDestroy>(event);
}

cudaError_t StreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  const LaunchSet launches = HasLanes() ? LaunchesBeforeEvent(event) : LaunchSet();
  if (launches.empty() || CudaDriver::Get()->Capturing(stream)) {
    return Forward<StreamWaitEvent>(stream, event, flags);
  }
  const uint64_t key = CudaDriver::Get()->StreamKey(stream);
  DeviceLane* timed = DeviceLane::StartWaitFor(launches, stream, key);
  const cudaError_t result = Forward<StreamWaitEvent>(stream, event, flags);
  if (timed != nullptr) timed->Finish(result == cudaSuccess);
  if (result == cudaSuccess) OrderStreamAfter(key, launches);
  return result;
}

template <auto kReplacement>
Redirection Replace(const char* name) {
  return {name, reinterpret_cast<void*>(kReplacement), &original<kReplacement>};
}

}  // namespace

uint64_t DeviceSynchronizations() { return device_synchronizations; }

void WatchRuntimeCalls() {
  const Redirection redirections[] = {
      Replace<StreamSynchronize>("cudaStreamSynchronize"),
      Replace<EventSynchronize>("cudaEventSynchronize"),
      Replace<DeviceSynchronize>("cudaDeviceSynchronize"),
      Replace<Free>("cudaFree"),
      Replace<Memcpy>("cudaMemcpy"),
      Replace<MemcpyAsync>("cudaMemcpyAsync"),
      Replace<EventRecord>("cudaEventRecord"),
      Replace<EventRecordWithFlags>("cudaEventRecordWithFlags"),
      Replace<EventDestroy>("cudaEventDestroy"),
      Replace<StreamWaitEvent>("cudaStreamWaitEvent"),
  };
  RedirectImports(redirections);
}

}  // namespace rankwatch::gpu
