#include "collectives/recorder/waits.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "collectives/recorder/thread_state.h"

namespace rankwatch::recorder {
namespace {

journal::WaitSlot* OwnSlot(const Session& session) {
  const OwnWaitSlot& own = ThreadState::Get().wait();
  return own.session == &session ? own.slot : nullptr;
}

void ReleaseAtThreadEnd() {
  static constinit pthread_key_t key = 0;
  static constinit bool have_key = false;
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    have_key = pthread_key_create(&key, [](void*) {
                 Session* session = Session::Get();
                 if (session == nullptr || OwnSlot(*session) == nullptr) return;
                 EndWait(*session);
                 std::exchange(ThreadState::Get().wait(), {}).slot->taken = false;
               }) == 0;
  });
  if (have_key) pthread_setspecific(key, &key);
}

[[gnu::cold, gnu::noinline]] OwnWaitSlot TakeOwnSlot(Session& session) {
  journal::WaitSlot* slot = TakeWaitSlot(session);
  if (slot != nullptr) slot->wait.lane = syscall(SYS_gettid);
  ReleaseAtThreadEnd();
  return {&session, slot};
}

[[gnu::cold, gnu::noinline]] void RecordFailure(Session& session, const journal::Wait& wait) {
  session.journal.Append(journal::Type::kFailedWait, journal::FailedWait{NowNs(), wait});
}

}  // namespace

journal::WaitSlot* TakeWaitSlot(Session& session) {
  journal::WaitSlot* slots = session.journal.header().waits;
  for (uint32_t i = 0; i < journal::kWaitSlots; ++i) {
    if (slots[i].taken || slots[i].taken.exchange(true)) continue;
    if (slots[i].wait.id == 0) slots[i].wait.id = i;
    return &slots[i];
  }
  return nullptr;
}

void BeginWait(Session& session, WaitState state, std::span<const Awaited> calls, uint64_t site) {
  OwnWaitSlot& own = ThreadState::Get().wait();
  if (own.session != &session) own = TakeOwnSlot(session);
  ThreadState::Get().clock().SetWaiting(state == kBlocked);
  if (own.slot == nullptr) return;
  ChangeWait(*own.slot, /*renew=*/true, [&](journal::Wait& wait) {
    wait.site = site;
    wait.step = ThreadState::Get().step();
    wait.state = state;
    wait.count = std::min<size_t>(calls.size(), journal::kMaxAwaited);
    for (uint32_t i = 0; i < wait.count; ++i) CopyFresh(calls[i], wait.calls[i]);
  });
}

void EndWait(Session& session, bool failed) {
  ThreadState::Get().clock().SetWaiting(false);
  journal::WaitSlot* slot = OwnSlot(session);
  if (slot == nullptr || slot->wait.count == 0) return;
  if (failed) RecordFailure(session, slot->wait);
  ChangeWait(*slot, /*renew=*/false, [](journal::Wait& ended) { ended.count = 0; });
}

void ShowWait(journal::WaitSlot& slot, const journal::Wait& wait, bool renew) {
  if (!renew && std::ranges::equal(std::span(wait.calls, wait.count),
                                   std::span(slot.wait.calls, slot.wait.count))) {
    return;
  }
  ChangeWait(slot, renew, [&](journal::Wait& shown) {
    const uint64_t id = shown.id;
    shown = wait;
    shown.id = id;
  });
}

const journal::Wait* CurrentWait(Session& session) {
  const journal::WaitSlot* slot = OwnSlot(session);
  return slot != nullptr && slot->wait.count > 0 ? &slot->wait : nullptr;
}

}  // namespace rankwatch::recorder
