#ifndef COLLECTIVES_NCCL_REGISTRY_H_
#define COLLECTIVES_NCCL_REGISTRY_H_

#include <nccl.h>
#include <pthread.h>

#include <atomic>
#include <cstdint>

#include "collectives/recorder/session.h"

namespace rankwatch::nccl {

// What the wrapper knows of one ncclComm_t.
struct Communicator {
  uint64_t id;  // The same in every rank.
  uint32_t local_rank;
  recorder::MemberId member;  // Zero until the rank and size are known.
  int size;
  bool described;  // Whether NCCL has been asked for the rank, size and device.
  uint32_t children;
  bool on_host;  // Its buffers are host memory.
};

// The communicators that this process was seen to make. Finding one takes no lock.
class Registry {
 public:
  // Both return null when the process is not watched. Only Open starts the watching.
  static Registry* Get();
  static Registry* Open();

  recorder::Session& session() const { return *session_; }

  // A process may hold several ranks, each in several communicators, and NCCL does not say which
  // handles belong together. Returns a rank of the process that is not yet in the communicator,
  // preferring one that this thread made.
  uint32_t ChooseLocalRank(uint64_t communicator);

  void Add(ncclComm_t handle, const Communicator& communicator);

  // Adds a communicator whose handle NCCL may store at `result` only later, as it does for a split
  // in a group or of a non-blocking communicator.
  void AddWhenStored(ncclComm_t* result, const Communicator& communicator);

  // Adds those whose handles have been stored by now.
  [[gnu::noinline]] void CollectStored();

  // Returns null for a handle that was not seen being made.
  Communicator* Find(ncclComm_t handle);

  // PyTorch's communicators are the hook's to record. Which of its members one stands for is known
  // from the first call on it, and may be forgotten.
  void NoteHookedMember(ncclComm_t handle, recorder::MemberId member);
  recorder::MemberId HookedMember(ncclComm_t handle);

  // Returns how often it has been called with `key` before.
  uint32_t Count(uint64_t key);

  // Forgets the handle, and returns its member, which is still to leave.
  recorder::MemberId Remove(ncclComm_t handle);

 private:
  static constexpr uint32_t kSlots = 4 * journal::kMaxMembers;
  static constexpr uint32_t kProbes = 64;
  static constexpr uint32_t kMaxLocalRanks = 64;
  static constexpr uint32_t kMaxPending = 256;

  struct Slot {
    std::atomic<ncclComm_t> handle;
    Communicator communicator;
  };
  struct Hooked {
    std::atomic<ncclComm_t> handle;
    std::atomic<recorder::MemberId> member;
  };
  struct LocalRank {
    uint32_t thread;
    uint64_t last_joined;
  };
  struct Counter {
    uint64_t key;
    uint32_t count;
    Counter* next;
  };
  struct Pending {
    ncclComm_t* result;
    Communicator communicator;
  };

  // Returns the slot that holds `wanted`, among those where `handle` may be.
  Slot* Probe(ncclComm_t handle, ncclComm_t wanted);
  Hooked& HookedAt(ncclComm_t handle);
  void AddLocked(ncclComm_t handle, const Communicator& communicator);

  recorder::Session* session_;
  Registry* inherited_;  // The parent's, as with Session::inherited.
  pthread_mutex_t mutex_;
  Slot slots_[kSlots];
  Hooked hooked_[kSlots];
  LocalRank local_ranks_[kMaxLocalRanks];
  uint32_t local_rank_count_;
  Counter* counters_;
  Pending pending_[kMaxPending];
  std::atomic<uint32_t> pending_count_;
};

}  // namespace rankwatch::nccl

#endif  // COLLECTIVES_NCCL_REGISTRY_H_
