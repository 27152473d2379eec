#ifndef TESTS_SIMULATED_GPU_CAPTURE_H_
#define TESTS_SIMULATED_GPU_CAPTURE_H_

#include <cuda_runtime_api.h>

#include <atomic>
#include <memory>
#include <thread>
#include <vector>

#include "tests/simulated_gpu/stream.h"

namespace rankwatch::simulated {

// A capture that is under way, and then its graph.
struct Capture {
  void Add(Work work);

  // Fails the capture, and returns the error of the call that did.
  cudaError_t Spoil() {
    spoiled = true;
    return cudaErrorStreamCaptureUnsupported;
  }

  unsigned long long id;
  cudaStreamCaptureMode mode;
  std::thread::id thread;
  std::atomic<bool> spoiled;
  std::vector<Work> nodes;
};

// Returns null unless the stream is being captured.
std::shared_ptr<Capture> CaptureOf(Stream& stream);

// The stream has waited for an event of the capture, and is a part of it until it ends.
void JoinCapture(Stream& stream, const std::shared_ptr<Capture>& capture);

// For a call that CUDA takes to be unsafe during a capture, such as an allocation or a query. It
// fails if the thread's mode and some capture's forbid it.
cudaError_t CheckUnsafeCall();

}  // namespace rankwatch::simulated

#endif  // TESTS_SIMULATED_GPU_CAPTURE_H_
