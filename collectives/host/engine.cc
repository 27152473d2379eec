#include "collectives/host/engine.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <optional>
#include <utility>

namespace rankwatch::host {
namespace {

using std::chrono::microseconds;

struct ThreadQueue {
  int depth = 0;
  ncclResult_t error = ncclSuccess;
  std::string last_error;
  std::map<std::pair<Endpoint*, int>, std::deque<Task>> lanes;
};

thread_local ThreadQueue queue;

// Advances every lane as far as it goes. Sets `finished` if any task came to its end.
ncclResult_t AdvanceLanes(bool& finished) {
  for (auto lane = queue.lanes.begin(); lane != queue.lanes.end();) {
    std::deque<Task>& tasks = lane->second;
    while (!tasks.empty()) {
      if (tasks.front().endpoint->aborted) {
        return Fail(ncclInvalidUsage, "the communicator was aborted or revoked");
      }
      const ncclResult_t result = tasks.front().advance();
      if (result == ncclInProgress) break;
      if (result != ncclSuccess) return result;
      tasks.pop_front();
      finished = true;
    }
    lane = tasks.empty() ? queue.lanes.erase(lane) : std::next(lane);
  }
  return ncclSuccess;
}

uint64_t CountRings() {
  uint64_t rings = 0;
  for (const auto& [key, tasks] : queue.lanes) rings += key.first->seat().bell;
  return rings;
}

ncclResult_t RunQueue() {
  constexpr microseconds kShortestNap(20), kLongestNap(20'000);
  microseconds nap = kShortestNap;
  uint64_t rings = CountRings();
  while (!queue.lanes.empty()) {
    const std::shared_ptr<Endpoint> first = queue.lanes.begin()->second.front().endpoint;
    const uint32_t heard = first->seat().bell;
    bool finished = false;
    if (const ncclResult_t result = AdvanceLanes(finished); result != ncclSuccess) return result;
    if (const uint64_t before = std::exchange(rings, CountRings()); finished || rings != before) {
      nap = kShortestNap;
    } else if (queue.lanes.rbegin()->first.first == first.get()) {
      first->seat().Sleep(heard, std::nullopt);
    } else {
      // A thread can sleep on only one bell, so it looks at the others now and then.
      first->seat().Sleep(heard, nap);
      nap = std::min(2 * nap, kLongestNap);
    }
  }
  return ncclSuccess;
}

}  // namespace

ncclResult_t Submit(Task task) {
  StartGroup();
  queue.lanes[{task.endpoint.get(), task.lane}].push_back(std::move(task));
  return EndGroup(/*run=*/true);
}

void StartGroup() { ++queue.depth; }

ncclResult_t EndGroup(bool run) {
  if (queue.depth == 0) return Fail(ncclInvalidUsage, "ncclGroupEnd has no ncclGroupStart");
  if (queue.depth > 1) {
    --queue.depth;
    return ncclSuccess;
  }
  // The group stays open meanwhile, so that what tasks submit joins the queue.
  const ncclResult_t result = run && queue.error == ncclSuccess ? RunQueue() : queue.error;
  queue.lanes.clear();
  queue.error = ncclSuccess;
  queue.depth = 0;
  return result;
}

ncclResult_t Fail(ncclResult_t result, std::string message) {
  queue.last_error = std::move(message);
  if (queue.depth > 0) queue.error = result;
  return result;
}

const char* LastError() { return queue.last_error.c_str(); }

}  // namespace rankwatch::host
