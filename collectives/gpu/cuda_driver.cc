#include "collectives/gpu/cuda_driver.h"

#include <dlfcn.h>
#include <pthread.h>

#include <atomic>

#include "collectives/recorder/hash.h"
#include "collectives/recorder/thread_state.h"

namespace rankwatch::gpu {
namespace {

bool Load(CudaDriver& driver) {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    return function != nullptr;
  };
  if (library == nullptr) return false;
  if (find(driver.register_memory, "cuMemHostRegister_v2") &&
      find(driver.device_pointer, "cuMemHostGetDevicePointer_v2")) {
    find(driver.wait_for_value, "cuStreamWaitValue32_v2");
  }
  return find(driver.current_device, "cuCtxGetDevice") && find(driver.context_id, "cuCtxGetId") &&
         find(driver.set_context, "cuCtxSetCurrent") &&
         find(driver.push_context, "cuCtxPushCurrent_v2") &&
         find(driver.pop_context, "cuCtxPopCurrent_v2") &&
         find(driver.uuid, "cuDeviceGetUuid_v2") && find(driver.stream_context, "cuStreamGetCtx") &&
         find(driver.capture_status, "cuStreamIsCapturing") &&
         find(driver.exchange_capture_mode, "cuThreadExchangeStreamCaptureMode") &&
         find(driver.create_event, "cuEventCreate") && find(driver.record_event, "cuEventRecord") &&
         find(driver.query_event, "cuEventQuery") &&
         find(driver.elapsed_time, "cuEventElapsedTime");
}

}  // namespace

const CudaDriver* CudaDriver::Get() {
  static constinit CudaDriver driver = {};
  enum State { kUntried, kMissing, kLoaded };
  static constinit std::atomic<State> state = kUntried;
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  if (state == kUntried) pthread_once(&once, [] { state = Load(driver) ? kLoaded : kMissing; });
  return state == kLoaded ? &driver : nullptr;
}

bool CudaDriver::Capturing(CUstream stream) const {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  return capture_status(stream, &status) == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT ||
         status != CU_STREAM_CAPTURE_STATUS_NONE;
}

uint64_t CudaDriver::StreamKey(CUstream stream) const {
  if (!IsDefaultStream(stream)) return reinterpret_cast<uintptr_t>(stream);
  unsigned long long context = 0;
  if (context_id(nullptr, &context) != CUDA_SUCCESS) return 0;
  return recorder::Mix(context + 1,
                       stream == CU_STREAM_PER_THREAD ? recorder::ThreadState::Get().id() : 0);
}

uint64_t CudaDriver::Identity(CUdevice device) const {
  CUuuid id = {};
  return uuid(&id, device) == CUDA_SUCCESS ? recorder::Hash({id.bytes, sizeof id.bytes}) : 0;
}

}  // namespace rankwatch::gpu
