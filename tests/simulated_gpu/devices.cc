// The runtime's functions that choose and describe devices.

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <cstdio>

#include "tests/simulated_gpu/stream.h"

using rankwatch::simulated::CurrentDevice;

cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
const char* cudaGetErrorString(cudaError_t) { return "an error of the simulated GPU"; }
const char* cudaGetErrorName(cudaError_t) { return "simulatedError"; }

cudaError_t cudaDriverGetVersion(int* version) {
  *version = 13020;
  return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int* version) { return cudaDriverGetVersion(version); }

cudaError_t cudaGetDeviceCount(int* count) {
  *count = rankwatch::simulated::kDevices;
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = CurrentDevice();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= rankwatch::simulated::kDevices) return cudaErrorInvalidDevice;
  CurrentDevice() = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) {
  *value = 8;
  return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char* id, int size, int device) {
  std::snprintf(id, size, "0000:%02x:00.0", device + 1);
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  cudaDeviceProp& gpu = *properties = {.name = "Simulated GPU"};
  cuDeviceGetUuid(&gpu.uuid, device);
  gpu.pciBusID = device + 1;
  gpu.major = 8;
  gpu.warpSize = 32;
  gpu.multiProcessorCount = 108;
  gpu.totalGlobalMem = size_t{8} << 30;
  gpu.maxThreadsPerBlock = 1024;
  gpu.maxThreadsPerMultiProcessor = 2048;
  gpu.maxBlocksPerMultiProcessor = 32;
  gpu.sharedMemPerBlock = gpu.sharedMemPerBlockOptin = gpu.sharedMemPerMultiprocessor = 48 << 10;
  gpu.regsPerMultiprocessor = gpu.regsPerBlock = 65536;
  for (int i = 0; i < 3; ++i) {
    gpu.maxThreadsDim[i] = 1024;
    gpu.maxGridSize[i] = 65535;
  }
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* found) {
  *function = dlsym(dlopen("libcuda.so.1", RTLD_LAZY), name);
  if (*function == nullptr)
    *function = reinterpret_cast<void*>(+[] { return CUDA_ERROR_NOT_SUPPORTED; });
  if (found != nullptr) *found = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}
