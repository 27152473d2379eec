// NCCL's collectives, sends, receives and groups.

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include "collectives/nccl/group.h"
#include "collectives/nccl/launch.h"
#include "collectives/nccl/watch.h"

namespace rankwatch::nccl {
namespace {

template <typename Forward>
ncclResult_t EndGroup(bool runs, Forward forward) {
  if (InsideNccl()) return forward();
  Group& group = Group::Get();
  group.End(runs);
  Registry* registry = Registry::Get();
  const bool launches = registry != nullptr && !group.open();
  if (launches) Launch::Get().Begin(registry->session());
  const ncclResult_t result = forward();
  if (launches) Launch::Get().End(registry->session(), result);
  group.Ended(Accepted(result));
  if (registry != nullptr) registry->CollectStored();
  return result;
}

}  // namespace
}  // namespace rankwatch::nccl

using rankwatch::nccl::EndGroup;
using rankwatch::nccl::Watch;
namespace recorder = rankwatch::recorder;

ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Watch({recorder::kAllReduce, count, type, comm, stream, op, {}, send}, [&] {
    return RANKWATCH_FORWARD(ncclAllReduce, send, recv, count, type, op, comm, stream);
  });
}

ncclResult_t ncclReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Watch({recorder::kReduce, count, type, comm, stream, op, root, send}, [&] {
    return RANKWATCH_FORWARD(ncclReduce, send, recv, count, type, op, root, comm, stream);
  });
}

ncclResult_t ncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Watch({recorder::kReduceScatter, count, type, comm, stream, op}, [&] {
    return RANKWATCH_FORWARD(ncclReduceScatter, send, recv, count, type, op, comm, stream);
  });
}

ncclResult_t ncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
  return Watch({recorder::kBroadcast, count, type, comm, stream, {}, root}, [&] {
    return RANKWATCH_FORWARD(ncclBroadcast, send, recv, count, type, root, comm, stream);
  });
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return Watch({recorder::kBroadcast, count, type, comm, stream, {}, root}, [&] {
    return RANKWATCH_FORWARD(ncclBcast, buffer, count, type, root, comm, stream);
  });
}

ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Watch({recorder::kAllGather, count, type, comm, stream}, [&] {
    return RANKWATCH_FORWARD(ncclAllGather, send, recv, count, type, comm, stream);
  });
}

ncclResult_t ncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return Watch({recorder::kAllToAll, count, type, comm, stream}, [&] {
    return RANKWATCH_FORWARD(ncclAlltoAll, send, recv, count, type, comm, stream);
  });
}

ncclResult_t ncclGather(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return Watch({recorder::kGather, count, type, comm, stream, {}, root}, [&] {
    return RANKWATCH_FORWARD(ncclGather, send, recv, count, type, root, comm, stream);
  });
}

ncclResult_t ncclScatter(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream) {
  return Watch({recorder::kScatter, count, type, comm, stream, {}, root}, [&] {
    return RANKWATCH_FORWARD(ncclScatter, send, recv, count, type, root, comm, stream);
  });
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return Watch({recorder::kSend, count, type, comm, stream, {}, peer},
               [&] { return RANKWATCH_FORWARD(ncclSend, send, count, type, peer, comm, stream); });
}

ncclResult_t ncclRecv(void* recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Watch({recorder::kRecv, count, type, comm, stream, {}, peer},
               [&] { return RANKWATCH_FORWARD(ncclRecv, recv, count, type, peer, comm, stream); });
}

ncclResult_t ncclGroupStart() {
  const ncclResult_t result = RANKWATCH_FORWARD(ncclGroupStart);
  if (result == ncclSuccess && !rankwatch::nccl::InsideNccl())
    rankwatch::nccl::Group::Get().Start();
  return result;
}

ncclResult_t ncclGroupEnd() {
  return EndGroup(/*runs=*/true, [] { return RANKWATCH_FORWARD(ncclGroupEnd); });
}

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t* info) {
  return EndGroup(/*runs=*/false, [&] { return RANKWATCH_FORWARD(ncclGroupSimulateEnd, info); });
}
