// The collectives of NCCL 2.32 that take a configuration. Each pairs with the plain one on another
// rank. The nccl.h that this is built with is older, and the configuration is only passed on.

#include "collectives/nccl/watch.h"

using rankwatch::nccl::Watch;
namespace recorder = rankwatch::recorder;

#pragma GCC visibility push(default)
extern "C" {

ncclResult_t ncclAllReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                 ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream,
                                 const void* config) {
  return Watch({recorder::kAllReduce, count, type, comm, stream, op, {}, send}, [&] {
    return RANKWATCH_FORWARD(ncclAllReduceConfig, send, recv, count, type, op, comm, stream,
                             config);
  });
}

ncclResult_t ncclReduceConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                              ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream,
                              const void* config) {
  return Watch({recorder::kReduce, count, type, comm, stream, op, root, send}, [&] {
    return RANKWATCH_FORWARD(ncclReduceConfig, send, recv, count, type, op, root, comm, stream,
                             config);
  });
}

ncclResult_t ncclReduceScatterConfig(const void* send, void* recv, size_t count,
                                     ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
                                     cudaStream_t stream, const void* config) {
  return Watch({recorder::kReduceScatter, count, type, comm, stream, op}, [&] {
    return RANKWATCH_FORWARD(ncclReduceScatterConfig, send, recv, count, type, op, comm, stream,
                             config);
  });
}

ncclResult_t ncclBroadcastConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                 int root, ncclComm_t comm, cudaStream_t stream,
                                 const void* config) {
  return Watch({recorder::kBroadcast, count, type, comm, stream, {}, root}, [&] {
    return RANKWATCH_FORWARD(ncclBroadcastConfig, send, recv, count, type, root, comm, stream,
                             config);
  });
}

ncclResult_t ncclAllGatherConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                 ncclComm_t comm, cudaStream_t stream, const void* config) {
  return Watch({recorder::kAllGather, count, type, comm, stream}, [&] {
    return RANKWATCH_FORWARD(ncclAllGatherConfig, send, recv, count, type, comm, stream, config);
  });
}

ncclResult_t ncclAlltoAllConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                                ncclComm_t comm, cudaStream_t stream, const void* config) {
  return Watch({recorder::kAllToAll, count, type, comm, stream}, [&] {
    return RANKWATCH_FORWARD(ncclAlltoAllConfig, send, recv, count, type, comm, stream, config);
  });
}

ncclResult_t ncclGatherConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                              int root, ncclComm_t comm, cudaStream_t stream, const void* config) {
  return Watch({recorder::kGather, count, type, comm, stream, {}, root}, [&] {
    return RANKWATCH_FORWARD(ncclGatherConfig, send, recv, count, type, root, comm, stream, config);
  });
}

ncclResult_t ncclScatterConfig(const void* send, void* recv, size_t count, ncclDataType_t type,
                               int root, ncclComm_t comm, cudaStream_t stream, const void* config) {
  return Watch({recorder::kScatter, count, type, comm, stream, {}, root}, [&] {
    return RANKWATCH_FORWARD(ncclScatterConfig, send, recv, count, type, root, comm, stream,
                             config);
  });
}

}  // extern "C"
#pragma GCC visibility pop
