#include "collectives/nccl/watch.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "collectives/nccl/describe.h"
#include "collectives/nccl/group.h"
#include "collectives/nccl/launch.h"
#include "collectives/recorder/definitions.h"
#include "collectives/recorder/hooked_calls.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/thread_state.h"

namespace rankwatch::nccl {
namespace {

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

// PyTorch may make several NCCL calls for one of its own, or one group for a batch.
[[gnu::flatten, gnu::noinline]] void FollowHookedCalls(Registry& registry, ncclComm_t comm,
                                                       cudaStream_t stream, bool transfer) {
  const auto follow = [&](recorder::Awaited call, uint64_t site) {
    call.connecting = 0;
    registry.NoteHookedMember(comm, call.member);
    Launch::Get().Add(call, stream, site, /*own=*/false);
  };
  const journal::Wait* current = recorder::CurrentWait(registry.session());
  if (current != nullptr && !recorder::IsTransfer(current->calls[0].operation)) {
    if (current->calls[0].operation < recorder::kConnect) follow(current->calls[0], current->site);
  } else if (transfer) {
    recorder::HookedCalls::Get().TakeTransfers(follow);
  }
}

}  // namespace

recorder::MemberId BeginCall(Registry& registry, const Arguments& args, const void* caller) {
  recorder::Session& session = registry.session();
  recorder::ThreadState& thread = recorder::ThreadState::Get();
  Group& group = Group::Get();

  recorder::MemberId member = 0;
  Communicator* communicator = registry.Find(args.comm);
  if (communicator != nullptr && !communicator->described)
    Describe(session, args.comm, *communicator);
  if (communicator != nullptr && !Refused(args, communicator->size)) {
    const recorder::Label label = thread.TakeLabel(communicator->local_rank);
    recorder::Call call = ToCall(args);
    call.member = member = communicator->member;
    call.key = label.key;
    call.keys = label.keys;
    call.site = label.site != 0 ? label.site : recorder::DefineNativeSite(session, caller);
    group.Submit(session, call);
    if (communicator->on_host && PutsInNonFinite(args, call.key != 0)) {
      recorder::RecordNonFinite(session, member, /*sequence=*/0, thread.step(), call.key,
                                call.site);
    }
  } else if (communicator == nullptr) {
    FollowHookedCalls(registry, args.comm, args.stream, recorder::IsTransfer(args.operation));
  }
  if (!group.open() || member == 0) thread.ClearLabel();
  if (!group.open()) Launch::Get().Begin(session);
  return member;
}

void EndCall(recorder::Session& session, recorder::MemberId member, ncclResult_t result) {
  Group& group = Group::Get();
  if (!group.open()) Launch::Get().End(session, result);
  if (Accepted(result)) return;
  group.Spoil();
  // The call was recorded, but NCCL may not have counted it.
  if (!group.open()) recorder::Leave(session, member);
}

}  // namespace rankwatch::nccl
