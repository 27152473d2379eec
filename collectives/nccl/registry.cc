#include "collectives/nccl/registry.h"

#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "collectives/recorder/hash.h"
#include "collectives/recorder/lock.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/thread_state.h"

namespace rankwatch::nccl {
namespace {

using recorder::Lock;
using recorder::Session;

constinit std::atomic<Registry*> current = nullptr;

// The variable may have been freed since NCCL wrote to it, so the kernel does the reading.
ncclComm_t ReadIfMapped(ncclComm_t* address) {
  ncclComm_t handle = nullptr;
  const iovec to = {static_cast<void*>(&handle), sizeof(void*)};
  const iovec from = {static_cast<void*>(address), sizeof(void*)};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) > 0 ? handle : nullptr;
}

}  // namespace

Registry* Registry::Get() {
  Registry* registry = current.load(std::memory_order_acquire);
  // After a fork, the parent's registry is not the child's.
  return registry != nullptr && registry->session_ == Session::Get() ? registry : nullptr;
}

Registry* Registry::Open() {
  Session* session = Session::Open();
  if (session == nullptr) return nullptr;
  const Lock lock(session->members_mutex);
  if (Registry* registry = Get()) return registry;
  auto* registry = static_cast<Registry*>(std::calloc(1, sizeof(Registry)));
  if (registry == nullptr) return nullptr;
  registry->session_ = session;
  registry->inherited_ = current;
  current.store(registry, std::memory_order_release);
  return registry;
}

uint32_t Registry::ChooseLocalRank(uint64_t communicator) {
  const uint32_t thread = recorder::ThreadState::Get().id();
  const Lock lock(mutex_);
  uint32_t chosen = local_rank_count_;
  for (uint32_t i = 0; i < local_rank_count_; ++i) {
    if (local_ranks_[i].last_joined == communicator) continue;
    if (chosen == local_rank_count_ || local_ranks_[i].thread == thread) chosen = i;
    if (local_ranks_[i].thread == thread) break;
  }
  if (chosen == kMaxLocalRanks) return chosen;
  if (chosen == local_rank_count_) local_ranks_[local_rank_count_++].thread = thread;
  local_ranks_[chosen].last_joined = communicator;
  return chosen;
}

Registry::Slot* Registry::Probe(ncclComm_t handle, ncclComm_t wanted) {
  const uint32_t start = recorder::SlotFor(handle, kSlots);
  for (uint32_t probe = 0; probe < kProbes; ++probe) {
    Slot& slot = slots_[(start + probe) % kSlots];
    if (slot.handle.load(std::memory_order_acquire) == wanted) return &slot;
  }
  return nullptr;
}

void Registry::Add(ncclComm_t handle, const Communicator& communicator) {
  const Lock lock(mutex_);
  AddLocked(handle, communicator);
}

void Registry::AddLocked(ncclComm_t handle, const Communicator& communicator) {
  // NCCL frees a communicator whose creation fails in a group, and may reuse its address.
  Slot* slot = Probe(handle, handle);
  if (slot != nullptr) recorder::Leave(*session_, slot->communicator.member);
  if (slot == nullptr) slot = Probe(handle, nullptr);
  if (slot == nullptr) {
    recorder::Leave(*session_, communicator.member);
    return;
  }
  slot->communicator = communicator;
  slot->handle.store(handle, std::memory_order_release);
}

void Registry::AddWhenStored(ncclComm_t* result, const Communicator& communicator) {
  const Lock lock(mutex_);
  pending_count_ = std::remove_if(pending_, pending_ + pending_count_,
                                  [&](const Pending& old) { return old.result == result; }) -
                   pending_;
  if (pending_count_ < kMaxPending) pending_[pending_count_++] = {result, communicator};
}

void Registry::CollectStored() {
  if (pending_count_ == 0) return;
  const Lock lock(mutex_);
  const auto collect = [&](const Pending& pending) {
    ncclComm_t handle = ReadIfMapped(pending.result);
    // A known handle means that the program has reused the variable.
    if (handle != nullptr && !Probe(handle, handle)) AddLocked(handle, pending.communicator);
    return handle != nullptr;
  };
  pending_count_ = std::remove_if(pending_, pending_ + pending_count_, collect) - pending_;
}

Communicator* Registry::Find(ncclComm_t handle) {
  if (handle == nullptr) return nullptr;
  Slot* slot = Probe(handle, handle);
  if (slot == nullptr && pending_count_ > 0) {
    CollectStored();
    slot = Probe(handle, handle);
  }
  return slot != nullptr ? &slot->communicator : nullptr;
}

Registry::Hooked& Registry::HookedAt(ncclComm_t handle) {
  return hooked_[recorder::SlotFor(handle, kSlots)];
}

void Registry::NoteHookedMember(ncclComm_t handle, recorder::MemberId member) {
  HookedAt(handle).handle.store(handle, std::memory_order_relaxed);
  HookedAt(handle).member.store(member, std::memory_order_relaxed);
}

recorder::MemberId Registry::HookedMember(ncclComm_t handle) {
  return HookedAt(handle).handle == handle ? HookedAt(handle).member.load() : 0;
}

uint32_t Registry::Count(uint64_t key) {
  const Lock lock(mutex_);
  for (Counter* counter = counters_; counter != nullptr; counter = counter->next) {
    if (counter->key == key) return ++counter->count;
  }
  if (auto* counter = static_cast<Counter*>(std::malloc(sizeof(Counter)))) {
    *counter = {key, 0, counters_};
    counters_ = counter;
  }
  return 0;
}

recorder::MemberId Registry::Remove(ncclComm_t handle) {
  if (HookedMember(handle) != 0) NoteHookedMember(handle, 0);
  if (Find(handle) == nullptr) return 0;
  const Lock lock(mutex_);
  Slot* slot = Probe(handle, handle);
  if (slot == nullptr) return 0;
  slot->handle = nullptr;
  return slot->communicator.member;
}

}  // namespace rankwatch::nccl
