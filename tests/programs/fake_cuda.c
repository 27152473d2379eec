/* Stands in for libcuda.so.1. Its one stream finishes work at once, until it is told to hang. It
 * aborts on what would spoil a graph capture, and on an event on any device but the first. With
 * $ONE_GPU, every process has the same GPU. */

#include <cuda.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct CUevent_st {
  atomic_bool pending;
};

static atomic_int events_left = -1, capturing, current_device;
static _Thread_local CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

void FakeHangAfter(int events) { events_left = events; }
void FakeCapture(int on) { capturing = on; }
void FakeSetDevice(int device) { current_device = device; }

CUresult cuCtxSetCurrent(CUcontext context) {
  return context ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
CUresult cuCtxPushCurrent(CUcontext context) { return cuCtxSetCurrent(context); }
CUresult cuCtxPopCurrent(CUcontext* context) { return cuStreamGetCtx(NULL, context); }

CUresult cuCtxGetDevice(CUdevice* device) {
  *device = current_device;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  *id = context != NULL;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  snprintf(uuid->bytes, sizeof uuid->bytes, "%d", getenv("ONE_GPU") ? device : getpid());
  return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  *context = (CUcontext)&events_left;
  return stream == NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = capturing ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
  return stream == NULL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* wanted) {
  const CUstreamCaptureMode before = mode;
  mode = *wanted;
  *wanted = before;
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned int flags) {
  *event = calloc(1, sizeof **event);
  return flags == CU_EVENT_DISABLE_TIMING ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  if (capturing || stream != NULL || current_device != 0) abort();
  event->pending = events_left == 0;
  if (events_left > 0) --events_left;
  return CUDA_SUCCESS;
}

CUresult cuEventQuery(CUevent event) {
  if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL) abort();
  return event->pending ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}
