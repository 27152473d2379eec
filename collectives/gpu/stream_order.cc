#include "collectives/gpu/stream_order.h"

#include <pthread.h>

#include "collectives/gpu/device_lane.h"
#include "collectives/recorder/hash.h"
#include "collectives/recorder/lock.h"

namespace rankwatch::gpu {
namespace {

// An entry whose launches have all finished is free. A set that finds no room is lost.
template <uint32_t kSlots>
class Table {
 public:
  LaunchSet Get(uint64_t key) {
    const recorder::Lock lock(mutex_);
    const Entry* entry = Find(key);
    return entry != nullptr ? entry->launches : LaunchSet();
  }

  void Put(uint64_t key, const LaunchSet& launches, bool keep_old) {
    const recorder::Lock lock(mutex_);
    Entry* entry = Find(key);
    for (uint32_t probe = 0; entry == nullptr && !launches.empty() && probe < kProbes; ++probe) {
      if (Pruned(At(key, probe)).launches.empty()) entry = &At(key, probe);
    }
    if (entry == nullptr) return;
    entry->key = key;
    if (!keep_old) entry->launches = {};
    entry->launches.Add(launches);
  }

 private:
  static constexpr uint32_t kProbes = 8;

  struct Entry {
    uint64_t key = 0;
    LaunchSet launches;
  };

  static Entry& Pruned(Entry& entry) {
    entry.launches.RemoveIf(
        [](LaunchSet::Prefix each) { return DeviceLane::At(each.lane)->finished() >= each.count; });
    return entry;
  }

  Entry& At(uint64_t key, uint32_t probe) {
    return entries_[(recorder::Mix(key, 0) + probe) % kSlots];
  }

  Entry* Find(uint64_t key) {
    for (uint32_t probe = 0; key != 0 && probe < kProbes; ++probe) {
      if (At(key, probe).key == key) return &Pruned(At(key, probe));
    }
    return nullptr;
  }

  pthread_mutex_t mutex_ = PTHREAD_MUTEX_INITIALIZER;
  Entry entries_[kSlots];
};

constinit Table<256> streams;
constinit Table<2048> events;

}  // namespace

LaunchSet LaunchesBeforeStream(uint64_t stream) { return streams.Get(stream); }

LaunchSet LaunchesBeforeEvent(CUevent event) {
  return events.Get(reinterpret_cast<uintptr_t>(event));
}

void OrderStreamAfter(uint64_t stream, const LaunchSet& launches) {
  streams.Put(stream, launches, /*keep_old=*/true);
}

void OrderEventAfter(CUevent event, const LaunchSet& launches) {
  events.Put(reinterpret_cast<uintptr_t>(event), launches, /*keep_old=*/false);
}

}  // namespace rankwatch::gpu
