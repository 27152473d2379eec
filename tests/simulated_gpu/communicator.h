#ifndef TESTS_SIMULATED_GPU_COMMUNICATOR_H_
#define TESTS_SIMULATED_GPU_COMMUNICATOR_H_

#include <nccl.h>

#include <atomic>
#include <functional>

#include "tests/simulated_gpu/stream.h"

// The host transport's function of that name.
#define HOST(name) reinterpret_cast<decltype(&(name))>(::rankwatch::simulated::HostFunction(#name))

namespace rankwatch::simulated {

void* HostFunction(const char* name);

// What an ncclComm_t points to. It is never freed.
struct Communicator {
  static Communicator& Of(ncclComm_t handle) { return *reinterpret_cast<Communicator*>(handle); }

  // Runs the job now, or for a non-blocking communicator in another thread.
  ncclResult_t Run(std::function<ncclResult_t()> job);

  const int device = CurrentDevice();
  bool blocking = true;
  std::atomic<ncclComm_t> host = nullptr;
  std::atomic<ncclResult_t> state = ncclSuccess;
  std::atomic<bool> aborted = false;
  std::atomic<int> unfinished = 0;  // Calls that are queued on streams.
  std::atomic<int> launched = 0, turn = 0;
};

}  // namespace rankwatch::simulated

#endif  // TESTS_SIMULATED_GPU_COMMUNICATOR_H_
