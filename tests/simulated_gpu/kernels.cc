// The runtime's functions for kernels. The one of torch.cuda._sleep takes time, and no other does
// anything.

#include <cuda_runtime_api.h>

#include <cstring>
#include <thread>

#include "tests/simulated_gpu/stream.h"

namespace {

const void* sleep_kernel = nullptr;
thread_local cudaStream_t configured_stream = nullptr;

}  // namespace

cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t,
                             cudaStream_t stream) {
  const std::chrono::nanoseconds time(kernel == sleep_kernel ? *static_cast<int64_t*>(arguments[0])
                                                             : 0);
  rankwatch::simulated::Stream::Of(stream).Submit([=] { std::this_thread::sleep_for(time); });
  return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel,
                                void** arguments) {
  return cudaLaunchKernel(kernel, {}, {}, arguments, 0, config->stream);
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t run, void* data) {
  rankwatch::simulated::Stream::Of(stream).Submit([=] { run(data); });
  return cudaSuccess;
}

cudaError_t cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {.maxThreadsPerBlock = 1024, .ptxVersion = 80, .binaryVersion = 80};
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* count, const void*, int, size_t) {
  *count = 1;
  return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* count, const void*, int,
                                                                   size_t, unsigned) {
  *count = 1;
  return cudaSuccess;
}

// What the compiler's code calls, under these names.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

void** __cudaRegisterFatBinary(void*) {
  static void* handle = nullptr;
  return &handle;
}
void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar() {}

void __cudaRegisterFunction(void**, const void* kernel, const char* name) {
  if (std::strstr(name, "11spin_kernelE") != nullptr) sleep_kernel = kernel;
}

unsigned __cudaPushCallConfiguration(dim3, dim3, size_t, cudaStream_t stream) {
  configured_stream = stream;
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3*, dim3*, size_t*, cudaStream_t* stream) {
  *stream = configured_stream;
  return cudaSuccess;
}

cudaError_t __cudaGetKernel(void** kernel, void* function) {
  *kernel = function;
  return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(void* kernel, dim3, dim3, void** arguments, size_t,
                               cudaStream_t stream) {
  return cudaLaunchKernel(kernel, {}, {}, arguments, 0, stream);
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)
