// Which unfinished launches each stream and each CUDA event comes after. It learns that from the
// program's own events, by which one stream is made to wait for another. Thread-safe.

#ifndef COLLECTIVES_GPU_STREAM_ORDER_H_
#define COLLECTIVES_GPU_STREAM_ORDER_H_

#include <cuda.h>

#include <cstdint>

#include "collectives/gpu/launch_set.h"

namespace rankwatch::gpu {

// Streams are named by CudaDriver::StreamKey.
LaunchSet LaunchesBeforeStream(uint64_t stream);
LaunchSet LaunchesBeforeEvent(CUevent event);

// What is queued on the stream from now on comes after `launches` too.
void OrderStreamAfter(uint64_t stream, const LaunchSet& launches);

// Replaces what the event came after.
void OrderEventAfter(CUevent event, const LaunchSet& launches);

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_STREAM_ORDER_H_
