/* Stands in for libcuda.so.1 and libnvidia-ml.so.1 under the doctor. Its $GPUS GPUs have host
 * memory. $INIT is what cuInit returns, or -1 to hang, and each of $HANGS, $CORRUPTS, $CRASHES,
 * $BUSY and $NO_PEER names the GPU that is so. */

#include <cuda.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* NOLINTBEGIN(performance-no-int-to-ptr) */

static int current;

static int Number(const char* name, int otherwise) {
  return getenv(name) ? (int)strtol(getenv(name), NULL, 10) : otherwise;
}

CUresult cuInit(unsigned int flags) {
  while (Number("INIT", 0) < 0) pause();
  return (CUresult)(flags + Number("INIT", 0));
}

CUresult cuGetErrorName(CUresult result, const char** name) {
  *name = result == CUDA_ERROR_SYSTEM_NOT_READY ? "CUDA_ERROR_SYSTEM_NOT_READY" : NULL;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = Number("DRIVER_CUDA", 13000);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = Number("GPUS", 2);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  snprintf(name, size, "Card %c", 'A' + device / 2);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char* address, int size, CUdevice device) {
  snprintf(address, size, "%d", device);
  return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int* reaches, CUdevice device, CUdevice peer) {
  *reaches = device != Number("NO_PEER", -1) && peer != Number("NO_PEER", -1);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  if (device == Number("BUSY", -1)) abort();
  *context = (CUcontext)(intptr_t)device;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = (int)(intptr_t)context;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* memory, size_t size) {
  *memory = (CUdeviceptr)malloc(size);
  return CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t size) {
  while (current == Number("HANGS", -1)) pause();
  if (current == Number("CRASHES", -1)) abort();
  memcpy((void*)to, from, size);
  if (current == Number("CORRUPTS", -1)) ((float*)to)[size / sizeof(float) - 1] = 0;
  return CUDA_SUCCESS;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t size) {
  memcpy(to, (void*)from, size);
  return CUDA_SUCCESS;
}

int nvmlInit_v2(void) { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** device) {
  *device = (void*)strtol(address, NULL, 10);
  return 0;
}

int nvmlDeviceGetMemoryInfo(void* device, uint64_t total_free_used[3]) {
  total_free_used[0] = 80;
  total_free_used[2] = (intptr_t)device == Number("BUSY", -1) ? 60 : 1;
  total_free_used[1] = total_free_used[0] - total_free_used[2];
  return 0;
}

/* NOLINTEND(performance-no-int-to-ptr) */
