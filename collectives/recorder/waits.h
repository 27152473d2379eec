// Shows the agent what each thread is waiting for.

#ifndef COLLECTIVES_RECORDER_WAITS_H_
#define COLLECTIVES_RECORDER_WAITS_H_

#include <atomic>
#include <cstdint>
#include <span>

#include "collectives/journal/format.h"
#include "collectives/recorder/session.h"
#include "collectives/recorder/vocabulary.h"

namespace rankwatch::recorder {

using journal::Awaited;

inline Awaited AwaitedCall(const journal::Call& call, uint64_t sequence) {
  return {sequence, call.member, call.peer, call.tag, call.operation};
}

// A plain copy reads 16 bytes at once, and would stall until the fields' own stores had finished.
inline void CopyFresh(const Awaited& from, Awaited& to) {
  const auto copy = [&](auto... field) {
    (std::atomic_ref(to.*field).store(from.*field, std::memory_order_relaxed), ...);
  };
  copy(&Awaited::sequence, &Awaited::member, &Awaited::peer, &Awaited::tag, &Awaited::operation,
       &Awaited::behind, &Awaited::connecting);
}

// Replaces whatever the calling thread was waiting for.
void BeginWait(Session& session, WaitState state, std::span<const Awaited> calls, uint64_t site);

// A wait that `failed` is recorded, so it must end before its members leave.
void EndWait(Session& session, bool failed = false);

// Returns null if the calling thread is in no wait.
const journal::Wait* CurrentWait(Session& session);

// For a lane that is not a thread. Returns null if all are taken.
journal::WaitSlot* TakeWaitSlot(Session& session);

// Changes the slot's wait so that the agent never reads half of it. With `renew`, it gets a new id.
template <typename Change>
void ChangeWait(journal::WaitSlot& slot, bool renew, Change change) {
  // The slot has one writer, so there is no need for a locked instruction.
  const uint32_t version = slot.version.load(std::memory_order_relaxed);
  slot.version.store(version + 1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_release);
  if (renew) slot.wait.id += journal::kWaitSlots;
  change(slot.wait);
  slot.version.store(version + 2, std::memory_order_release);
}

// Puts `wait` in the slot, but for its id, unless it is there already.
void ShowWait(journal::WaitSlot& slot, const journal::Wait& wait, bool renew);

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_WAITS_H_
