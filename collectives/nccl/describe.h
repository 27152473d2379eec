#ifndef COLLECTIVES_NCCL_DESCRIBE_H_
#define COLLECTIVES_NCCL_DESCRIBE_H_

#include <nccl.h>

#include "collectives/gpu/runtime_calls.h"
#include "collectives/gpu/stream_gate.h"
#include "collectives/nccl/real_nccl.h"
#include "collectives/nccl/registry.h"
#include "collectives/recorder/recorder.h"

namespace rankwatch::nccl {

// Records what only NCCL knows of a communicator: its device, and after a split its rank and size.
// NCCL refuses these questions until the communicator is ready.
[[gnu::cold, gnu::noinline]] inline void Describe(recorder::Session& session, ncclComm_t handle,
                                                  Communicator& communicator) {
  if (communicator.described) return;
  communicator.described = true;
  int rank = 0, device = cudaInvalidDeviceId;
  if (communicator.member == 0 &&
      RANKWATCH_FORWARD(ncclCommUserRank, handle, &rank) == ncclSuccess &&
      RANKWATCH_FORWARD(ncclCommCount, handle, &communicator.size) == ncclSuccess) {
    communicator.member =
        recorder::Join(session, communicator.id, rank, communicator.size, communicator.local_rank);
  }
  if (RANKWATCH_FORWARD(ncclCommCuDevice, handle, &device) == ncclSuccess && device >= 0) {
    recorder::RecordDevice(session, communicator.member, device);
    gpu::WatchRuntimeCalls();
    gpu::PrepareStreamGate(session);
  }
  communicator.on_host = device == cudaCpuDeviceId;
}

}  // namespace rankwatch::nccl

#endif  // COLLECTIVES_NCCL_DESCRIBE_H_
