// The runtime's functions for streams and events.

#include <cuda_runtime_api.h>

#include <atomic>

#include "tests/simulated_gpu/capture.h"
#include "tests/simulated_gpu/stream.h"

namespace simulated = rankwatch::simulated;
using simulated::Event;
using simulated::Record;
using simulated::Stream;

namespace {

std::atomic<int> events_recorded[simulated::kDevices];

// For a call that asks how far a stream has come, which one that is being captured cannot say.
cudaError_t CheckQuery(const std::shared_ptr<simulated::Capture>& capture) {
  return capture != nullptr ? capture->Spoil() : simulated::CheckUnsafeCall();
}

}  // namespace

extern "C" int simulatedEventsRecorded(int device) { return events_recorded[device]; }

cudaError_t cudaStreamCreate(cudaStream_t* made) {
  *made = reinterpret_cast<cudaStream_t>(&Stream::Make());
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* made, unsigned) {
  return cudaStreamCreate(made);
}
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* made, unsigned, int) {
  return cudaStreamCreate(made);
}
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (const cudaError_t error = CheckQuery(CaptureOf(Stream::Of(stream)))) return error;
  Stream::Of(stream).Synchronize();
  return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  Stream& stream = Stream::Of(handle);
  if (const cudaError_t error = CheckQuery(CaptureOf(stream))) return error;
  return stream.Reached(stream.submitted()) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaDeviceSynchronize() {
  if (const cudaError_t error = simulated::CheckUnsafeCall()) return error;
  Stream::SynchronizeDevice();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* made, unsigned flags) {
  *made = reinterpret_cast<cudaEvent_t>(new Event(/*timed=*/(flags & cudaEventDisableTiming) == 0));
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* made) { return cudaEventCreateWithFlags(made, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete &Event::Of(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  ++events_recorded[Stream::Of(stream).device()];
  Event::Of(event).RecordOn(Stream::Of(stream));
  return cudaSuccess;
}

// An external event is a node of the graph, and is taken to have been reached.
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  return (flags & cudaEventRecordExternal) != 0 ? cudaSuccess : cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const Record record = Event::Of(event).last();
  if (const cudaError_t error = CheckQuery(record.capture)) return error;
  return record.reached() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const Record record = Event::Of(event).last();
  if (const cudaError_t error = CheckQuery(record.capture)) return error;
  if (record.stream != nullptr) record.stream->WaitFor(record.count);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  const Record from = Event::Of(start).last(), to = Event::Of(end).last();
  if (from.reached_at == nullptr || to.reached_at == nullptr) return cudaErrorInvalidResourceHandle;
  if (!from.reached() || !to.reached()) return cudaErrorNotReady;
  *milliseconds =
      std::chrono::duration<float, std::milli>(*to.reached_at - *from.reached_at).count();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned) {
  Stream& stream = Stream::Of(handle);
  const Record record = Event::Of(event).last();
  if (record.capture != nullptr) {
    JoinCapture(stream, record.capture);
  } else if (!record.reached()) {
    stream.Submit([record] { record.stream->WaitFor(record.count); });
  }
  return cudaSuccess;
}
