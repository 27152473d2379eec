#ifndef COLLECTIVES_GPU_CUDA_DRIVER_H_
#define COLLECTIVES_GPU_CUDA_DRIVER_H_

#include <cuda.h>

#include <cstdint>

namespace rankwatch::gpu {

// The few functions of the CUDA driver that the wrapper uses.
struct CudaDriver {
  // Returns null unless the program had loaded a driver for CUDA 12 or later by the first call.
  static const CudaDriver* Get();

  // Also true if that cannot be told, as on the legacy stream while another is being captured.
  bool Capturing(CUstream stream) const;

  // A hash of the GPU's UUID, or zero.
  uint64_t Identity(CUdevice device) const;

  // Names a stream, or with zero none. A default stream is another in each context.
  uint64_t StreamKey(CUstream stream) const;

  // Calls `run` with `context` current, and returns whether both worked.
  template <typename Run>
  bool InContext(CUcontext context, Run run) const {
    if (push_context(context) != CUDA_SUCCESS) return false;
    const bool worked = run();
    pop_context(&context);
    return worked;
  }

  decltype(&cuCtxGetDevice) current_device;
  decltype(&cuCtxGetId) context_id;
  decltype(&cuCtxSetCurrent) set_context;
  decltype(&cuCtxPushCurrent) push_context;
  decltype(&cuCtxPopCurrent) pop_context;
  decltype(&cuDeviceGetUuid) uuid;
  decltype(&cuStreamGetCtx) stream_context;
  decltype(&cuStreamIsCapturing) capture_status;
  decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode;
  decltype(&cuEventCreate) create_event;
  decltype(&cuEventRecord) record_event;
  decltype(&cuEventQuery) query_event;
  decltype(&cuEventElapsedTime) elapsed_time;

  // The last is null in a driver that lacks any of the three.
  decltype(&cuMemHostRegister) register_memory;
  decltype(&cuMemHostGetDevicePointer) device_pointer;
  decltype(&cuStreamWaitValue32) wait_for_value;
};

inline bool IsDefaultStream(CUstream stream) {
  return stream == nullptr || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_CUDA_DRIVER_H_
