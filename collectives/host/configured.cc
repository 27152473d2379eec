// The collectives of NCCL 2.32 that take a configuration, which only tunes kernels.

#include <nccl.h>

extern "C" {

ncclResult_t ncclAllReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                 const void*) {
  return ncclAllReduce(send, recv, count, type, op, comm, stream);
}

ncclResult_t ncclReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                              ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream,
                              const void*) {
  return ncclReduce(send, recv, count, type, op, root, comm, stream);
}

ncclResult_t ncclReduceScatterConfig(const void* send, void* recv, size_t count,
                                     ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                     cudaStream_t stream, const void*) {
  return ncclReduceScatter(send, recv, count, type, op, comm, stream);
}

ncclResult_t ncclBroadcastConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                 int root, ncclComm_t comm, cudaStream_t stream, const void*) {
  return ncclBroadcast(send, recv, count, type, root, comm, stream);
}

ncclResult_t ncclAllGatherConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                 ncclComm_t comm, cudaStream_t stream, const void*) {
  return ncclAllGather(send, recv, count, type, comm, stream);
}

ncclResult_t ncclAlltoAllConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                ncclComm_t comm, cudaStream_t stream, const void*) {
  return ncclAlltoAll(send, recv, count, type, comm, stream);
}

ncclResult_t ncclGatherConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                              int root, ncclComm_t comm, cudaStream_t stream, const void*) {
  return ncclGather(send, recv, count, type, root, comm, stream);
}

ncclResult_t ncclScatterConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                               int root, ncclComm_t comm, cudaStream_t stream, const void*) {
  return ncclScatter(send, recv, count, type, root, comm, stream);
}

}  // extern "C"
