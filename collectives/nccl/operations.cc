// NCCL's collectives, sends, receives and groups. Each is recorded before it is forwarded, since
// a mismatched call may never return.

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "collectives/nccl/describe.h"
#include "collectives/nccl/group.h"
#include "collectives/nccl/launch.h"
#include "collectives/nccl/real_nccl.h"
#include "collectives/nccl/registry.h"
#include "collectives/recorder/definitions.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/thread_state.h"

namespace rankwatch::nccl {
namespace {

struct Arguments {
  recorder::Operation operation;
  size_t count;
  ncclDataType_t type;
  ncclComm_t comm;
  cudaStream_t stream;
  std::optional<ncclRedOp_t> reduction;
  std::optional<int> peer;  // Or the root.
  const void* summands = nullptr;
};

// NCCL answers these with an error and does not count the call.
bool Refused(const Arguments& args, int size) {
  return (args.peer && (*args.peer < 0 || *args.peer >= size)) || args.type >= ncclNumTypes ||
         static_cast<int>(args.type) < 0;
}

recorder::Call ToCall(const Arguments& args) {
  const bool transfer = recorder::IsTransfer(args.operation);
  // The journal numbers types and reductions as NCCL does, plus one. Handles of custom reductions
  // differ between ranks, so they all become one kind.
  return {
      .count = args.count,
      .lane = reinterpret_cast<uintptr_t>(args.stream),
      .peer = args.peer.value_or(0),
      .operation = args.operation,
      .data_type = static_cast<uint8_t>(args.type + 1),
      .reduction =
          static_cast<uint8_t>(args.reduction ? std::min(*args.reduction, ncclNumOps) + 1 : 0),
      // NCCL drops an empty collective, so its peers' next call does not pair with it.
      .discarded = args.count == 0 && !transfer,
  };
}

// A gradient may rightly overflow, and only a key or a lone value says that this is none. Memory on
// a GPU is not read.
bool PutsInNonFinite(const Arguments& args, bool keyed) {
  constexpr size_t kMaxCount = 1024;
  if (args.summands == nullptr || (args.reduction != ncclSum && args.reduction != ncclAvg) ||
      args.count > (keyed ? kMaxCount : 1)) {
    return false;
  }
  const auto any = [&](const auto* values) {
    return !std::all_of(values, values + args.count,
                        [](auto value) { return std::isfinite(value); });
  };
  return (args.type == ncclFloat && any(static_cast<const float*>(args.summands))) ||
         (args.type == ncclDouble && any(static_cast<const double*>(args.summands)));
}

// Forwards what starts the thread's calls running.
template <typename Forward>
ncclResult_t Run(recorder::Session& session, Forward forward) {
  if (Group::Get().open()) return forward();
  Launch& launch = Launch::Get();
  launch.Begin(session);
  const ncclResult_t result = forward();
  launch.End(session, result);
  return result;
}

// Inlined so that the return address is that of the NCCL entry point.
template <typename Forward>
[[gnu::always_inline]] inline ncclResult_t Watch(const Arguments& args, Forward forward) {
  Registry* registry = Registry::Get();
  if (registry == nullptr || InsideNccl()) return forward();
  recorder::Session& session = registry->session();
  recorder::ThreadState& thread = recorder::ThreadState::Get();
  Group& group = Group::Get();

  recorder::MemberId member = 0;
  Communicator* communicator = registry->Find(args.comm);
  if (communicator != nullptr) Describe(session, args.comm, *communicator);
  if (communicator != nullptr && !Refused(args, communicator->size)) {
    const recorder::Label label = thread.TakeLabel(communicator->local_rank);
    recorder::Call call = ToCall(args);
    call.member = member = communicator->member;
    call.key = label.key;
    call.keys = label.keys;
    call.site = label.site != 0 ? label.site
                                : recorder::DefineNativeSite(session, __builtin_return_address(0));
    group.Submit(session, call);
    if (communicator->on_host && PutsInNonFinite(args, call.key != 0)) {
      recorder::RecordNonFinite(session, member, /*sequence=*/0, thread.step(), call.key,
                                call.site);
    }
  } else if (const journal::Wait* hooked = recorder::CurrentWait(session)) {
    Launch::Get().Add(hooked->calls[0], args.stream, hooked->site, /*own=*/false);
  }
  if (!group.open() || member == 0) thread.ClearLabel();

  const ncclResult_t result = Run(session, forward);
  if (!Accepted(result)) {
    group.Spoil();
    // The call was recorded, but NCCL may not have counted it.
    if (!group.open()) recorder::Leave(session, member);
  }
  return result;
}

template <typename Forward>
ncclResult_t EndGroup(bool runs, Forward forward) {
  if (InsideNccl()) return forward();
  Group& group = Group::Get();
  group.End(runs);
  Registry* registry = Registry::Get();
  const ncclResult_t result = registry != nullptr ? Run(registry->session(), forward) : forward();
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
  return Watch({recorder::kReceive, count, type, comm, stream, {}, peer},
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
