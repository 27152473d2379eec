#ifndef COLLECTIVES_NCCL_CUDA_DRIVER_H_
#define COLLECTIVES_NCCL_CUDA_DRIVER_H_

#include <cuda.h>

#include <cstdint>

namespace rankwatch::nccl {

// The few functions of the CUDA driver that the wrapper uses.
struct CudaDriver {
  // Returns null unless the program had loaded a driver for CUDA 12 or later by the first call.
  static const CudaDriver* Get();

  // Also true if that cannot be told, as on the legacy stream while another is being captured.
  bool Capturing(CUstream stream) const;

  // A hash of the GPU's UUID, or zero.
  uint64_t Identity(CUdevice device) const;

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
};

}  // namespace rankwatch::nccl

#endif  // COLLECTIVES_NCCL_CUDA_DRIVER_H_
