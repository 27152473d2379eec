// Records a collective, send or receive before it is forwarded, since a mismatched call may never
// return.

#ifndef COLLECTIVES_NCCL_WATCH_H_
#define COLLECTIVES_NCCL_WATCH_H_

#include <nccl.h>

#include <cstddef>
#include <optional>

#include "collectives/nccl/real_nccl.h"
#include "collectives/nccl/registry.h"
#include "collectives/recorder/vocabulary.h"

namespace rankwatch::nccl {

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

// Records the call, and readies its launch unless a group is open. Returns the caller's member.
recorder::MemberId BeginCall(Registry& registry, const Arguments& args, const void* caller);
void EndCall(recorder::Session& session, recorder::MemberId member, ncclResult_t result);

// All that a call usually runs is inlined here, so that its arguments stay in registers and each
// thread-local is looked up once. What is rare, or calls the driver, is marked `noinline`.
template <typename Forward>
[[gnu::flatten]] ncclResult_t WatchFrom(const void* caller, const Arguments& args,
                                        Forward forward) {
  Registry* registry = Registry::Get();
  if (registry == nullptr || InsideNccl()) return forward();
  const recorder::MemberId member = BeginCall(*registry, args, caller);
  const ncclResult_t result = forward();
  EndCall(registry->session(), member, result);
  return result;
}

// Inlined so that the return address is that of the NCCL entry point.
template <typename Forward>
[[gnu::always_inline]] inline ncclResult_t Watch(const Arguments& args, Forward forward) {
  return WatchFrom(__builtin_return_address(0), args, forward);
}

}  // namespace rankwatch::nccl

#endif  // COLLECTIVES_NCCL_WATCH_H_
