// The NCCL functions that answer questions or manage buffers.

#include <nccl.h>

#include <cstdlib>

#include "collectives/host/endpoint.h"
#include "collectives/host/engine.h"

namespace {

template <typename T, typename Read>
ncclResult_t Answer(ncclComm_t comm, T* answer, Read read) {
  if (comm == nullptr || comm->endpoint == nullptr || answer == nullptr) {
    return rankwatch::host::Fail(ncclInvalidArgument, "null argument, or unfinished communicator");
  }
  *answer = read(*comm->endpoint);
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  if (version == nullptr) return ncclInvalidArgument;
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return Answer(comm, count, [](const auto& self) { return self.size; });
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return Answer(comm, rank, [](const auto& self) { return self.rank; });
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return Answer(comm, device, [](const auto&) { return cudaCpuDeviceId; });
}

// A call reports its own failure, so none is ever left over.
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  return Answer(comm, error, [](const auto&) { return ncclSuccess; });
}

const char* ncclGetLastError(ncclComm_t) { return rankwatch::host::LastError(); }

const char* ncclGetErrorString(ncclResult_t result) {
  switch (result) {
    case ncclSuccess:
      return "no error";
    case ncclSystemError:
      return "system error";
    case ncclInvalidArgument:
      return "invalid argument";
    case ncclInvalidUsage:
      return "invalid usage";
    case ncclInProgress:
      return "in progress";
    default:
      return "unknown error";
  }
}

ncclResult_t ncclMemAlloc(void** memory, size_t bytes) {
  return posix_memalign(memory, NCCL_WIN_REQUIRED_ALIGNMENT, bytes) == 0 ? ncclSuccess
                                                                         : ncclSystemError;
}

ncclResult_t ncclMemFree(void* memory) {
  std::free(memory);
  return ncclSuccess;
}

// Any host memory can be used as it is.
ncclResult_t ncclCommRegister(ncclComm_t comm, void* buffer, size_t, void** handle) {
  return Answer(comm, handle, [&](const auto&) { return buffer; });
}

ncclResult_t ncclCommDeregister(ncclComm_t, void*) { return ncclSuccess; }
