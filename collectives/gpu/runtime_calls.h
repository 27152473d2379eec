#ifndef COLLECTIVES_GPU_RUNTIME_CALLS_H_
#define COLLECTIVES_GPU_RUNTIME_CALLS_H_

#include <cstdint>

namespace rankwatch::gpu {

// From now on, sees where the loaded libraries wait for the GPU through CUDA's runtime, and how
// they order their streams. A runtime that is linked statically is out of sight.
void WatchRuntimeCalls();

// How often they have called cudaDeviceSynchronize since.
uint64_t DeviceSynchronizations();

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_RUNTIME_CALLS_H_
