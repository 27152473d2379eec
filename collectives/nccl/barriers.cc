// The functions of NCCL that move no data, but hold a barrier among a communicator's ranks. Their
// arguments are only passed on, and most are newer than the nccl.h that this is built with.

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include "collectives/nccl/describe.h"
#include "collectives/nccl/meeting.h"
#include "collectives/nccl/registry.h"
#include "collectives/recorder/definitions.h"

namespace rankwatch::nccl {
namespace {

// Inlined so that the return address is that of the NCCL entry point.
template <typename Forward>
[[gnu::always_inline]] inline ncclResult_t Barrier(ncclComm_t handle, recorder::Operation operation,
                                                   Forward forward) {
  Registry* registry = InsideNccl() ? nullptr : Registry::Get();
  if (registry == nullptr) return forward();
  recorder::Session& session = registry->session();
  const uint64_t site = recorder::DefineNativeSite(session, __builtin_return_address(0));
  if (Communicator* communicator = registry->Find(handle)) {
    Describe(session, handle, *communicator);
    return MeetMembers(session, communicator->member, operation, site, forward);
  }
  // Not every rank may know the handle yet, so these are not numbered, and prove nothing.
  const recorder::MemberId member = registry->HookedMember(handle);
  if (member == 0 || recorder::CurrentWait(session) != nullptr) return forward();
  return Meet(session, {.member = member, .operation = operation}, site, forward);
}

}  // namespace
}  // namespace rankwatch::nccl

using rankwatch::nccl::Barrier;
namespace recorder = rankwatch::recorder;

#pragma GCC visibility push(default)
extern "C" {

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buffer, size_t bytes,
                                    ncclWindow_t* window, int flags) {
  return Barrier(comm, recorder::kRegisterWindow, [&] {
    return RANKWATCH_FORWARD(ncclCommWindowRegister, comm, buffer, bytes, window, flags);
  });
}

ncclResult_t ncclDevCommCreate(ncclComm_t comm, const void* requirements, void* made) {
  return Barrier(comm, recorder::kMakeDeviceCommunicator,
                 [&] { return RANKWATCH_FORWARD(ncclDevCommCreate, comm, requirements, made); });
}

ncclResult_t ncclCommSuspend(ncclComm_t comm, int flags) {
  return Barrier(comm, recorder::kSuspend,
                 [&] { return RANKWATCH_FORWARD(ncclCommSuspend, comm, flags); });
}

ncclResult_t ncclCommResume(ncclComm_t comm) {
  return Barrier(comm, recorder::kResume, [&] { return RANKWATCH_FORWARD(ncclCommResume, comm); });
}

}  // extern "C"
#pragma GCC visibility pop
