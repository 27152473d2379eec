// The few functions of the driver that PyTorch and rankwatch call. Each device has one context.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <utility>
#include <vector>

#include "tests/simulated_gpu/capture.h"
#include "tests/simulated_gpu/stream.h"

using rankwatch::simulated::CurrentDevice;
using rankwatch::simulated::Stream;

struct CUctx_st {};

namespace {

CUctx_st contexts[rankwatch::simulated::kDevices];
thread_local std::vector<int> pushed;

int DeviceOf(CUcontext context) {
  return context != nullptr ? context - contexts : CurrentDevice();
}

// The two number their errors alike.
CUresult FromRuntime(cudaError_t error) { return static_cast<CUresult>(error); }

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }
CUresult cuDriverGetVersion(int* version) { return FromRuntime(cudaDriverGetVersion(version)); }
CUresult cuDeviceGetCount(int* count) { return FromRuntime(cudaGetDeviceCount(count)); }
CUresult cuCtxGetDevice(CUdevice* device) { return FromRuntime(cudaGetDevice(device)); }
CUresult cuCtxSetCurrent(CUcontext context) {
  return FromRuntime(cudaSetDevice(DeviceOf(context)));
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute which, CUdevice) {
  *value = which == CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY ||
           which == CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED ||
           which == CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* id, CUdevice device) {
  std::memset(id, device + 1, sizeof *id);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &contexts[device];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return cuDevicePrimaryCtxRetain(context, CurrentDevice());
}

CUresult cuCtxPushCurrent(CUcontext context) {
  pushed.push_back(std::exchange(CurrentDevice(), DeviceOf(context)));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (pushed.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr) cuCtxGetCurrent(context);
  CurrentDevice() = pushed.back();
  pushed.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  *id = DeviceOf(context) + 1;
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return cuDevicePrimaryCtxRetain(context, Stream::Of(stream).device());
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  cudaStreamCaptureStatus own = cudaStreamCaptureStatusNone;
  const cudaError_t error = cudaStreamIsCapturing(stream, &own);
  *status = static_cast<CUstreamCaptureStatus>(own);
  return FromRuntime(error);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  auto own = static_cast<cudaStreamCaptureMode>(*mode);
  const cudaError_t error = cudaThreadExchangeStreamCaptureMode(&own);
  *mode = static_cast<CUstreamCaptureMode>(own);
  return FromRuntime(error);
}

CUresult cuEventCreate(CUevent* made, unsigned flags) {
  return FromRuntime(cudaEventCreateWithFlags(made, flags));
}
CUresult cuEventQuery(CUevent event) { return FromRuntime(cudaEventQuery(event)); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  // Only rankwatch records events through the driver. A node shows that one went into a graph.
  if (CaptureOf(Stream::Of(stream)) != nullptr) Stream::Of(stream).Submit([] {});
  return FromRuntime(cudaEventRecord(event, stream));
}

// The header gives this name to a later version.
#undef cuEventElapsedTime
extern "C" CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return FromRuntime(cudaEventElapsedTime(milliseconds, start, end));
}

CUresult cuMemHostRegister(void*, size_t, unsigned) {
  return FromRuntime(rankwatch::simulated::CheckUnsafeCall());
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* memory, unsigned) {
  *address = reinterpret_cast<CUdeviceptr>(memory);
  return CUDA_SUCCESS;
}

CUresult cuStreamWaitValue32(CUstream stream, CUdeviceptr address, cuuint32_t value,
                             unsigned flags) {
  if (flags != CU_STREAM_WAIT_VALUE_GEQ ||
      std::getenv("SIMULATED_GPU_NO_STREAM_WAITS") != nullptr) {
    return CUDA_ERROR_NOT_SUPPORTED;
  }
  Stream::Of(stream).Submit([=] {
    const std::atomic_ref word(
        *reinterpret_cast<uint32_t*>(address));  // NOLINT(performance-no-int-to-ptr)
    while (static_cast<int32_t>(word - value) < 0)
      std::this_thread::sleep_for(std::chrono::microseconds(50));
  });
  return CUDA_SUCCESS;
}
