// The NCCL functions that make and end communicators.

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <optional>

#include "collectives/gpu/cuda_driver.h"
#include "collectives/gpu/device_lane.h"
#include "collectives/gpu/device_wait.h"
#include "collectives/gpu/stream_gate.h"
#include "collectives/nccl/describe.h"
#include "collectives/nccl/group.h"
#include "collectives/nccl/meeting.h"
#include "collectives/nccl/real_nccl.h"
#include "collectives/nccl/registry.h"
#include "collectives/recorder/definitions.h"
#include "collectives/recorder/hash.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/waits.h"

namespace rankwatch::nccl {
namespace {

using recorder::Hash;
using recorder::Mix;

uint64_t IdOf(const ncclUniqueId& id) { return Hash({id.internal, sizeof id.internal}); }

// Returns null if a communicator that is made now should go unwatched.
Registry* RegistryForNew() {
  Registry* registry = InsideNccl() ? nullptr : Registry::Open();
  if (registry == nullptr || std::getenv("NCCL_COMM_ID") == nullptr) return registry;
  recorder::RecordNote(registry->session(), recorder::kNotWatched,
                       "NCCL calls, because NCCL_COMM_ID gives every communicator the same id");
  return nullptr;
}

bool RecordedByHook(const recorder::Session& session, const void* caller) {
  Dl_info object = {};
  return session.hook_has_pytorch && dladdr(caller, &object) != 0 &&
         std::strstr(object.dli_fname, "/libtorch") != nullptr;
}

Communicator JoinNew(Registry& registry, uint64_t id, int rank, int size) {
  const uint32_t local_rank = registry.ChooseLocalRank(id);
  return {id, local_rank, recorder::Join(registry.session(), id, rank, size, local_rank), size};
}

// NCCL refuses two ranks on one GPU, so this cannot wait until the communicator is ready.
void RecordCurrentDevice(recorder::Session& session, recorder::MemberId member) {
  const gpu::CudaDriver* driver = gpu::CudaDriver::Get();
  CUdevice device = 0;
  if (driver != nullptr && driver->current_device(&device) == CUDA_SUCCESS) {
    recorder::RecordDevice(session, member, device, driver->Identity(device));
  }
}

// The rank joins before NCCL is called, which never returns if the ranks disagree. Inlined so
// that the return address is that of the NCCL entry point.
template <typename Forward>
[[gnu::always_inline]] inline ncclResult_t Create(const ncclUniqueId* id, int rank, int size,
                                                  ncclComm_t* result, Forward forward) {
  Registry* registry = RegistryForNew();
  if (registry == nullptr || id == nullptr || result == nullptr) return forward();
  if (RecordedByHook(registry->session(), __builtin_return_address(0))) {
    return MeetAsHooked(registry->session(), recorder::kConnect, forward);
  }
  const Communicator communicator = JoinNew(*registry, IdOf(*id), rank, size);
  const ncclResult_t status =
      Meet(registry->session(), {.member = communicator.member, .operation = recorder::kConnect},
           recorder::DefineNativeSite(registry->session(), __builtin_return_address(0)), forward);
  RecordCurrentDevice(registry->session(), communicator.member);
  if (Accepted(status) && *result != nullptr) {
    registry->Add(*result, communicator);
  } else {
    recorder::Leave(registry->session(), communicator.member);
  }
  return status;
}

constexpr uint64_t kGrown = Hash("grown");

// Every member derives the same id for a child: from the parent, the number of children before it
// and `trait`, which tells apart the children of one call.
uint64_t NextChildId(const Communicator& parent, uint64_t trait) {
  return Mix(Mix(parent.id, parent.children), trait);
}

// The ranks that a shrink leaves out do not call it, so only shrinks of one trait count together.
enum class Callers { kAll, kSurvivors };

// `trait` is absent for a rank that gets no child.
template <typename Forward>
ncclResult_t Derive(ncclComm_t parent_handle, Callers callers, std::optional<uint64_t> trait,
                    ncclComm_t* result, Forward forward) {
  Registry* registry = InsideNccl() ? nullptr : Registry::Get();
  Communicator* parent = registry != nullptr ? registry->Find(parent_handle) : nullptr;
  if (parent == nullptr) return forward();
  // NCCL is about to clear `*result`, where an earlier child's handle may be.
  registry->CollectStored();
  const ncclResult_t status = forward();
  // Another thread may have aborted the parent meanwhile.
  if (!Accepted(status) || registry->Find(parent_handle) != parent) return status;
  Communicator child = {NextChildId(*parent, trait.value_or(0)), parent->local_rank};
  if (callers == Callers::kAll) {
    ++parent->children;
  } else {
    const uint64_t series = Mix(parent->id, trait.value_or(0));
    child.id = Mix(series, registry->Count(Mix(series, parent->local_rank)));
  }
  if (!trait) return status;

  if (status == ncclInProgress || Group::Get().open() || *result == nullptr) {
    registry->AddWhenStored(result, child);
    return status;
  }
  registry->Add(*result, child);
  ncclResult_t state = ncclInProgress;
  RANKWATCH_FORWARD(ncclCommGetAsyncError, *result, &state);
  // Joining now lets the coordinator wait for a rank that is slow to make its first call.
  Communicator* added = registry->Find(*result);
  if (added != nullptr && state == ncclSuccess) Describe(registry->session(), *result, *added);
  return status;
}

// The job is dealing with a failure, and may mean to go on without a rank.
void RecordRegrouping() {
  recorder::Session* session = InsideNccl() ? nullptr : recorder::Session::Get();
  if (session != nullptr) recorder::RecordMark(*session, recorder::kRegrouped);
}

void End(ncclComm_t handle) {
  Registry* registry = InsideNccl() ? nullptr : Registry::Get();
  if (registry != nullptr) recorder::Leave(registry->session(), registry->Remove(handle));
}

// Forwards a call that waits for the communicator's work on the GPU. The rank leaves only after
// that, but the handle is forgotten before NCCL `frees` it: another thread may get its address
// next.
template <typename Forward>
ncclResult_t Flush(ncclComm_t handle, bool frees, Forward forward) {
  Registry* registry = InsideNccl() ? nullptr : Registry::Get();
  if (registry == nullptr) return forward();
  Communicator* own = registry->Find(handle);
  if (own != nullptr) own->described = true;
  const recorder::MemberId leaving = own != nullptr ? own->member : 0;
  const gpu::DeviceWait wait(
      gpu::DeviceLane::LaunchesOf(own != nullptr ? leaving : registry->HookedMember(handle)));
  if (frees) registry->Remove(handle);
  // A rank that has left gets no verdict, and its held updates would run unchecked.
  gpu::AwaitHeldStreams();
  const ncclResult_t status = forward();
  recorder::Leave(registry->session(), leaving);
  return status;
}

// Ends the rank's calls, but keeps the handle, which can still be split or shrunk.
void Retire(ncclComm_t handle) {
  Registry* registry = InsideNccl() ? nullptr : Registry::Get();
  if (Communicator* communicator = registry != nullptr ? registry->Find(handle) : nullptr) {
    communicator->described = true;
    recorder::Leave(registry->session(), communicator->member);
  }
}

}  // namespace
}  // namespace rankwatch::nccl

namespace nccl = rankwatch::nccl;
namespace recorder = rankwatch::recorder;

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return nccl::Create(&id, rank, size, comm,
                      [&] { return RANKWATCH_FORWARD(ncclCommInitRank, comm, size, id, rank); });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  return nccl::Create(&id, rank, size, comm, [&] {
    return RANKWATCH_FORWARD(ncclCommInitRankConfig, comm, size, id, rank, config);
  });
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count,
                                      ncclUniqueId* ids, ncclConfig_t* config) {
  return nccl::Create(id_count > 0 ? ids : nullptr, rank, size, comm, [&] {
    return RANKWATCH_FORWARD(ncclCommInitRankScalable, comm, size, rank, id_count, ids, config);
  });
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int* devices) {
  const ncclResult_t status = RANKWATCH_FORWARD(ncclCommInitAll, comms, size, devices);
  if (nccl::Registry* registry = nccl::Accepted(status) ? nccl::RegistryForNew() : nullptr) {
    const uint64_t id = recorder::Mix(recorder::NowNs(), getpid());
    for (int rank = 0; rank < size; ++rank) {
      registry->Add(comms[rank], nccl::JoinNew(*registry, id, rank, size));
    }
  }
  return status;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  const auto trait = color == NCCL_SPLIT_NOCOLOR ? std::nullopt : std::optional<uint64_t>(color);
  const auto forward = [&] {
    return RANKWATCH_FORWARD(ncclCommSplit, comm, color, key, child, config);
  };
  nccl::Registry* registry = nccl::InsideNccl() ? nullptr : nccl::Registry::Get();
  const nccl::Communicator* parent = registry != nullptr ? registry->Find(comm) : nullptr;
  if (registry == nullptr) return forward();
  recorder::Session& session = registry->session();
  if (parent == nullptr) return nccl::MeetAsHooked(session, recorder::kSplit, forward);
  const uint64_t site = recorder::DefineNativeSite(session, __builtin_return_address(0));
  return nccl::Derive(comm, nccl::Callers::kAll, trait, child, [&] {
    return nccl::MeetMembers(session, parent->member, recorder::kSplit, site, forward);
  });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int excluded_count, ncclComm_t* child,
                            ncclConfig_t* config, int flags) {
  // A sum, since each rank may list the excluded ones in its own order.
  uint64_t trait = recorder::Hash("shrunk");
  for (int i = 0; excluded != nullptr && i < excluded_count; ++i) {
    trait += recorder::Mix(1, excluded[i]);
  }
  nccl::RecordRegrouping();
  if ((flags & NCCL_SHRINK_ABORT) != 0) nccl::Retire(comm);
  return nccl::Derive(comm, nccl::Callers::kSurvivors, trait, child, [&] {
    return RANKWATCH_FORWARD(ncclCommShrink, comm, excluded, excluded_count, child, config, flags);
  });
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id) {
  const ncclResult_t status = RANKWATCH_FORWARD(ncclCommGetUniqueId, comm, id);
  nccl::Registry* registry = status == ncclSuccess ? nccl::Registry::Get() : nullptr;
  if (const nccl::Communicator* parent = registry != nullptr ? registry->Find(comm) : nullptr) {
    recorder::RecordAlias(registry->session(), nccl::IdOf(*id),
                          nccl::NextChildId(*parent, nccl::kGrown));
  }
  return status;
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId* id, int rank,
                          ncclComm_t* grown, ncclConfig_t* config) {
  const auto forward = [&] {
    return RANKWATCH_FORWARD(ncclCommGrow, comm, size, id, rank, grown, config);
  };
  return comm == nullptr ? nccl::Create(id, rank, size, grown, forward)
                         : nccl::Derive(comm, nccl::Callers::kAll, nccl::kGrown, grown, forward);
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int flags) {
  nccl::RecordRegrouping();
  nccl::Retire(comm);
  return RANKWATCH_FORWARD(ncclCommRevoke, comm, flags);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return nccl::Flush(comm, /*frees=*/false,
                     [&] { return RANKWATCH_FORWARD(ncclCommFinalize, comm); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return nccl::Flush(comm, /*frees=*/true,
                     [&] { return RANKWATCH_FORWARD(ncclCommDestroy, comm); });
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  nccl::RecordRegrouping();
  nccl::End(comm);
  return RANKWATCH_FORWARD(ncclCommAbort, comm);
}
