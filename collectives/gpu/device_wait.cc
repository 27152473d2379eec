#include "collectives/gpu/device_wait.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "collectives/gpu/device_lane.h"
#include "collectives/recorder/lock.h"
#include "collectives/recorder/thread_state.h"
#include "collectives/recorder/waits.h"

namespace rankwatch::gpu {
namespace {

// Never held during a call of CUDA's. It guards the list, and the slots of the waits in it.
constinit pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
constinit DeviceWait* first = nullptr;

}  // namespace

DeviceWait::DeviceWait(const LaunchSet& launches) : launches_(launches), tid_(syscall(SYS_gettid)) {
  recorder::ThreadState::Get().clock().SetWaitingForGpu(true);
  const recorder::Lock lock(mutex);
  next_ = std::exchange(first, this);
}

DeviceWait::~DeviceWait() {
  recorder::ThreadState::Get().clock().SetWaitingForGpu(false);
  const recorder::Lock lock(mutex);
  DeviceWait** link = &first;
  while (*link != this) link = &(*link)->next_;
  *link = next_;
  if (slot_ == nullptr) return;
  recorder::ShowWait(*slot_, {}, /*renew=*/false);
  slot_->taken = false;
}

bool DeviceWait::AnyForOwnWork() {
  const auto finished = [](LaunchSet::Prefix each) {
    return DeviceLane::At(each.lane)->finished() >= each.count;
  };
  const recorder::Lock lock(mutex);
  for (const DeviceWait* each = first; each != nullptr; each = each->next_) {
    if (std::ranges::all_of(each->launches_.prefixes(), finished)) return true;
  }
  return false;
}

void DeviceWait::ShowAll(recorder::Session& session) {
  const recorder::Lock lock(mutex);
  for (DeviceWait* each = first; each != nullptr; each = each->next_) {
    journal::Wait wait = {.lane = each->tid_, .state = recorder::kBlocked};
    DeviceLane::ForEach([&](const DeviceLane& lane) { lane.AppendRunning(each->launches_, wait); });
    if (each->slot_ == nullptr && wait.count > 0) each->slot_ = recorder::TakeWaitSlot(session);
    if (each->slot_ == nullptr) continue;
    const journal::Wait& shown = each->slot_->wait;
    const bool same =
        std::ranges::equal(std::span(wait.calls, wait.count), std::span(shown.calls, shown.count));
    if (!same) recorder::ShowWait(*each->slot_, wait, /*renew=*/true);
  }
}

}  // namespace rankwatch::gpu
