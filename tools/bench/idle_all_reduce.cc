// Preloaded behind the wrapper, so that a benchmark times the wrapper and not the transport.

#include <nccl.h>

ncclResult_t ncclAllReduce(const void*, void*, size_t, ncclDataType_t, ncclRedOp_t, ncclComm_t,
                           cudaStream_t) {
  return ncclSuccess;
}
