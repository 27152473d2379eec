// Stream capture and graphs, as CUDA's programming guide describes them.

#include "tests/simulated_gpu/capture.h"

#include <map>
#include <mutex>
#include <utility>

namespace rankwatch::simulated {
namespace {

std::mutex mutex;
auto& captures = *new std::map<Stream*, std::shared_ptr<Capture>>;
thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

Capture& GraphOf(void* handle) { return *static_cast<Capture*>(handle); }

}  // namespace

void Capture::Add(Work work) {
  const std::lock_guard lock(mutex);
  nodes.push_back(std::move(work));
}

std::shared_ptr<Capture> CaptureOf(Stream& stream) {
  const std::lock_guard lock(mutex);
  const auto found = captures.find(&stream);
  return found == captures.end() ? nullptr : found->second;
}

void JoinCapture(Stream& stream, const std::shared_ptr<Capture>& capture) {
  const std::lock_guard lock(mutex);
  captures[&stream] = capture;
}

cudaError_t CheckUnsafeCall() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  const std::lock_guard lock(mutex);
  for (const auto& [stream, capture] : captures) {
    const bool forbids = capture->thread == std::this_thread::get_id()
                             ? capture->mode != cudaStreamCaptureModeRelaxed
                             : capture->mode == cudaStreamCaptureModeGlobal &&
                                   thread_mode == cudaStreamCaptureModeGlobal;
    if (forbids) return capture->Spoil();
  }
  return cudaSuccess;
}

}  // namespace rankwatch::simulated

namespace simulated = rankwatch::simulated;
using simulated::Capture;
using simulated::Stream;

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, simulated::thread_mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  static std::atomic<unsigned long long> begun = 0;
  if (handle == nullptr || handle == cudaStreamLegacy) return cudaErrorStreamCaptureUnsupported;
  if (simulated::CaptureOf(Stream::Of(handle)) != nullptr) return cudaErrorIllegalState;
  // The graph may outlive the program's handle to it, so it is never freed.
  const std::shared_ptr<Capture> capture(new Capture{++begun, mode, std::this_thread::get_id()},
                                         [](Capture*) {});
  simulated::JoinCapture(Stream::Of(handle), capture);
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const std::shared_ptr<Capture> capture = simulated::CaptureOf(Stream::Of(handle));
  if (capture == nullptr) return cudaErrorIllegalState;
  const std::lock_guard lock(simulated::mutex);
  std::erase_if(simulated::captures, [&](const auto& entry) { return entry.second == capture; });
  *graph = capture->spoiled ? nullptr : reinterpret_cast<cudaGraph_t>(capture.get());
  return capture->spoiled ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t**, const cudaGraphEdgeData**,
                                     size_t* dependencies) {
  const std::shared_ptr<Capture> capture = simulated::CaptureOf(Stream::Of(handle));
  *status = capture == nullptr ? cudaStreamCaptureStatusNone
            : capture->spoiled ? cudaStreamCaptureStatusInvalidated
                               : cudaStreamCaptureStatusActive;
  if (id != nullptr) *id = capture != nullptr ? capture->id : 0;
  if (graph != nullptr) *graph = reinterpret_cast<cudaGraph_t>(capture.get());
  if (dependencies != nullptr) *dependencies = 0;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return cudaStreamGetCaptureInfo(handle, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  *count = simulated::GraphOf(graph).nodes.size();
  return nodes == nullptr ? cudaSuccess : cudaErrorNotSupported;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* made, cudaGraph_t graph,
                                          unsigned long long) {
  *made = reinterpret_cast<cudaGraphExec_t>(graph);
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph,
                                 unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(made, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  Stream::Of(stream).Submit([graph] {
    for (const simulated::Work& node : simulated::GraphOf(graph).nodes) node();
  });
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }

// Since a graph is never freed, neither is what it keeps alive.
cudaError_t cudaUserObjectCreate(cudaUserObject_t* made, void* object, cudaHostFn_t, unsigned,
                                 unsigned) {
  *made = static_cast<cudaUserObject_t>(object);
  return cudaSuccess;
}

cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) {
  return cudaSuccess;
}
