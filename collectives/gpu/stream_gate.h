// The gate for work on a GPU. The stream waits for a word of pinned memory, which a thread of the
// wrapper's sets when the verdict comes, so the host keeps its lead over the GPU. That thread calls
// nothing of CUDA's, and so cannot be held up by what it holds.

#ifndef COLLECTIVES_GPU_STREAM_GATE_H_
#define COLLECTIVES_GPU_STREAM_GATE_H_

#include <cuda.h>

#include "collectives/recorder/session.h"

namespace rankwatch::gpu {

// Pins the words. Call when a rank first uses a GPU, before NCCL has kernels that this could wait
// for.
void PrepareStreamGate(recorder::Session& session);

// What is queued on the stream after this waits at the calling thread's gate. Where the driver
// cannot do that, the thread waits. Does nothing in a capture. With `update`, what follows is an
// update of the weights.
void HoldStream(recorder::Session& session, CUstream stream, bool update);

// Returns when no stream is held for what has been queued so far.
void AwaitHeldStreams();

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_STREAM_GATE_H_
