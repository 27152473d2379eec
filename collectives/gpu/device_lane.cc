// The part of DeviceLane that the program's threads run.

#include "collectives/gpu/device_lane.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "collectives/gpu/poller.h"
#include "collectives/gpu/stream_order.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/thread_state.h"

namespace rankwatch::gpu {
namespace {

using recorder::Awaited;
using recorder::Session;
using recorder::ThreadState;

// A default stream is the current device's here, and the communicator's device's inside NCCL. An
// event on the wrong one would order work that the program has left unordered.
bool MeansAnotherStream(Session& session, CUstream stream, recorder::MemberId member) {
  CUdevice current = 0;
  return IsDefaultStream(stream) && (CudaDriver::Get()->current_device(&current) != CUDA_SUCCESS ||
                                     current != recorder::DeviceOf(session, member));
}

// Where waits for NCCL are not seen, they would be timed as a GPU's own work.
constinit std::atomic<bool> follows_calls = false;

}  // namespace

constinit std::atomic<DeviceLane*> DeviceLane::lanes_[kMaxLanes] = {};

DeviceLane* DeviceLane::Find(Session& session, CUstream stream) {
  const CudaDriver& driver = *CudaDriver::Get();
  CUcontext context = nullptr;
  // A context that was reset keeps its address, and its events are gone.
  unsigned long long context_id = 0;
  if (driver.stream_context(stream, &context) != CUDA_SUCCESS ||
      driver.context_id(context, &context_id) != CUDA_SUCCESS) {
    return nullptr;
  }
  const uint64_t key = driver.StreamKey(stream);
  for (uint32_t index = 0; index < kMaxLanes; ++index) {
    DeviceLane* lane = At(index);
    if (lane == nullptr) {
      auto* made = static_cast<DeviceLane*>(std::calloc(1, sizeof(DeviceLane)));
      if (made == nullptr) return nullptr;
      made->session_ = &session;
      made->index_ = index;
      made->stream_key_ = key;
      made->context_id_ = context_id;
      made->context_ = context;
      made->stream_ = stream;
      if (lanes_[index].compare_exchange_strong(lane, made)) {
        if (index == 0) StartPoller(session);
        return made;
      }
      std::free(made);
    }
    if (lane->stream_key_ == key && lane->context_id_ == context_id && lane->session_ == &session) {
      return lane;
    }
  }
  return nullptr;
}

DeviceLane* DeviceLane::StartCalls(Session& session, CUstream stream,
                                   std::span<const Awaited> calls, uint64_t site) {
  const CudaDriver* driver = session.settings.gpu_events ? CudaDriver::Get() : nullptr;
  if (driver == nullptr || driver->Capturing(stream)) return nullptr;
  DeviceLane* lane =
      MeansAnotherStream(session, stream, calls[0].member) ? nullptr : Find(session, stream);
  Launch* started = lane != nullptr ? lane->Start(calls) : nullptr;
  if (started != nullptr) {
    started->site = site;
    return lane;
  }
  for (const Awaited& call : calls) recorder::RecordFollowed(session, call.member, false);
  return nullptr;
}

DeviceLane* DeviceLane::StartGate(Session& session, CUstream stream, bool update) {
  DeviceLane* lane = follows_calls ? Find(session, stream) : nullptr;
  if (lane == nullptr || !(update || lane->timed_)) return nullptr;
  Launch* started = lane->Start({});
  if (started == nullptr) return nullptr;
  if (update) {
    // A step may have several optimizers.
    started->ends_step = std::exchange(lane->last_update_step_, started->step) != started->step;
    started->host = ThreadState::Get().clock().totals();
    lane->timed_ = true;
  }
  return lane;
}

DeviceLane* DeviceLane::StartWaitFor(const LaunchSet& launches, CUstream stream,
                                     uint64_t stream_key) {
  DeviceLane* timed = nullptr;
  ForEach([&](DeviceLane& lane) {
    if (lane.timed_ && lane.stream_key_ == stream_key) timed = &lane;
  });
  const auto of_another = [&](LaunchSet::Prefix each) { return each.lane != timed->index_; };
  const bool wanted = timed != nullptr && std::ranges::any_of(launches.prefixes(), of_another) &&
                      Find(*timed->session_, stream) == timed;
  return wanted && timed->Start({}) != nullptr ? timed : nullptr;
}

DeviceLane::Launch* DeviceLane::Start(std::span<const Awaited> calls) {
  if (in_use_.exchange(true)) {
    gap_ = true;
    return nullptr;
  }
  const CudaDriver& driver = *CudaDriver::Get();
  Launch& next = launch(launched_);
  // An event belongs to the context that is current when it is made, and must be the stream's.
  const auto make = [&](CUevent& event) {
    return event != nullptr || driver.InContext(context_, [&] {
      return driver.create_event(&event, CU_EVENT_DEFAULT) == CUDA_SUCCESS;
    });
  };
  // The last launch that finished is kept too: the next is timed from its end.
  const bool room = launched_ - finished_ < kMaxLaunches - 1 &&
                    calls_launched_ + calls.size() - calls_finished_ <= kMaxCalls;
  if (!room || !make(next.start) || !make(next.end) ||
      driver.record_event(next.start, stream_) != CUDA_SUCCESS) {
    gap_ = true;
    in_use_ = false;
    return nullptr;
  }
  next.step = ThreadState::Get().step();
  next.thread = ThreadState::Get().id();
  next.first_call = calls_launched_;
  next.call_count = calls.size();
  next.ends_step = false;
  next.after = LaunchesBeforeStream(stream_key_);
  for (size_t i = 0; i < calls.size(); ++i) calls_[(calls_launched_ + i) % kMaxCalls] = calls[i];
  return &next;
}

void DeviceLane::Finish(bool launched) {
  Launch& next = launch(launched_);
  launched = launched && CudaDriver::Get()->record_event(next.end, stream_) == CUDA_SUCCESS;
  for (uint32_t i = 0; i < next.call_count; ++i) {
    recorder::RecordFollowed(*session_, calls_[(next.first_call + i) % kMaxCalls].member, launched);
  }
  next.after_gap = gap_.exchange(!launched);
  if (launched) {
    calls_launched_ += next.call_count;
    LaunchSet own;
    own.Add({index_, ++launched_});
    if (next.call_count > 0) {
      OrderStreamAfter(stream_key_, own);
      follows_calls.store(true, std::memory_order_relaxed);
    }
  }
  in_use_ = false;
}

LaunchSet DeviceLane::LaunchesOfContext() {
  LaunchSet launches;
  unsigned long long current = 0;
  if (At(0) == nullptr || CudaDriver::Get()->context_id(nullptr, &current) != CUDA_SUCCESS)
    return {};
  ForEach([&](const DeviceLane& lane) {
    if (lane.context_id_ == current && lane.launched_ > lane.finished_) {
      launches.Add({lane.index_, lane.launched_});
    }
  });
  return launches;
}

LaunchSet DeviceLane::LaunchesOf(recorder::MemberId member) {
  LaunchSet launches;
  ForEach([&](const DeviceLane& lane) {
    for (uint64_t count = lane.launched_; count > lane.finished_; --count) {
      const Launch& last = lane.launch(count - 1);
      if (last.call_count > 0 && lane.calls_[last.first_call % kMaxCalls].member == member) {
        return launches.Add({lane.index_, count});
      }
    }
  });
  return launches;
}

}  // namespace rankwatch::gpu
