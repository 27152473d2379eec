#include "collectives/nccl/device_lane.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "collectives/recorder/hash.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/responder.h"
#include "collectives/recorder/thread_state.h"

namespace rankwatch::nccl {
namespace {

using recorder::Awaited;
using recorder::Session;

constexpr useconds_t kPollIntervalUs = 20'000;

bool SameChannel(const Awaited& a, const Awaited& b) {
  const bool transfer = recorder::IsTransfer(a.operation) || recorder::IsTransfer(b.operation);
  return a.member == b.member && (!transfer || (a.operation == b.operation && a.peer == b.peer));
}

// A default stream is the current device's here, and the communicator's device's inside NCCL. An
// event on the wrong one would order work that the program has left unordered.
bool MeansAnotherStream(Session& session, CUstream stream, recorder::MemberId member) {
  if (stream != nullptr && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD) {
    return false;
  }
  CUdevice current = 0;
  return CudaDriver::Get()->current_device(&current) != CUDA_SUCCESS ||
         current != recorder::DeviceOf(session, member);
}

}  // namespace

constinit std::atomic<DeviceLane*> DeviceLane::lanes_[kMaxLanes] = {};

DeviceLane* DeviceLane::Find(Session& session, CUstream stream, CUcontext context) {
  // A context that was reset keeps its address, and its events are gone.
  unsigned long long context_id = 0;
  if (CudaDriver::Get()->context_id(context, &context_id) != CUDA_SUCCESS) return nullptr;
  const uint32_t thread = stream == CU_STREAM_PER_THREAD ? recorder::ThreadState::Get().id() : 0;
  const uint64_t key =
      recorder::Mix(recorder::Mix(context_id, thread), reinterpret_cast<uintptr_t>(stream));
  for (std::atomic<DeviceLane*>& entry : lanes_) {
    DeviceLane* lane = entry.load(std::memory_order_acquire);
    if (lane == nullptr) {
      auto* made = static_cast<DeviceLane*>(std::calloc(1, sizeof(DeviceLane)));
      if (made == nullptr) return nullptr;
      made->session_ = &session;
      made->key_ = key;
      made->context_ = context;
      made->stream_ = stream;
      if (entry.compare_exchange_strong(lane, made)) {
        if (&entry == lanes_) recorder::StartThread(PollAll, &session);
        return made;
      }
      std::free(made);
    }
    if (lane->key_ == key && lane->session_ == &session) return lane;
  }
  return nullptr;
}

DeviceLane* DeviceLane::Start(Session& session, CUstream stream, std::span<const Awaited> calls,
                              uint64_t site) {
  const CudaDriver* driver = session.settings.gpu_events ? CudaDriver::Get() : nullptr;
  CUcontext context = nullptr;
  if (driver == nullptr || driver->Capturing(stream) ||
      MeansAnotherStream(session, stream, calls[0].member) ||
      driver->stream_context(stream, &context) != CUDA_SUCCESS) {
    return nullptr;
  }
  DeviceLane* lane = Find(session, stream, context);
  if (lane == nullptr || lane->in_use_.exchange(true)) return nullptr;
  Launch& launch = lane->launches_[lane->launched_ % kMaxLaunches];
  if (lane->launched_ - lane->finished_ == kMaxLaunches || !lane->MakeEvents(launch) ||
      driver->record_event(launch.start, stream) != CUDA_SUCCESS) {
    lane->in_use_ = false;
    return nullptr;
  }
  launch.site = site;
  launch.step = recorder::ThreadState::Get().step();
  launch.count = std::min<size_t>(calls.size(), kMaxCalls);
  std::copy_n(calls.begin(), launch.count, launch.calls);
  return lane;
}

void DeviceLane::Finish(bool launched) {
  const Launch& launch = launches_[launched_ % kMaxLaunches];
  if (launched && CudaDriver::Get()->record_event(launch.end, stream_) == CUDA_SUCCESS) ++launched_;
  in_use_ = false;
}

// An event belongs to the context that is current when it is made, and must be the stream's.
bool DeviceLane::MakeEvents(Launch& launch) {
  if (launch.end != nullptr) return true;
  const CudaDriver& driver = *CudaDriver::Get();
  if (driver.push_context(context_) != CUDA_SUCCESS) return false;
  const auto make = [&](CUevent& event) {
    return event != nullptr || driver.create_event(&event, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS;
  };
  const bool made = make(launch.start) && make(launch.end);
  CUcontext popped = nullptr;
  driver.pop_context(&popped);
  return made;
}

void* DeviceLane::PollAll(void* session) {
  // In the default mode, a query from this thread would spoil another thread's graph capture.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  if (CudaDriver::Get()->exchange_capture_mode(&mode) != CUDA_SUCCESS) return nullptr;
  for (; !static_cast<Session*>(session)->exiting; usleep(kPollIntervalUs)) {
    for (std::atomic<DeviceLane*>& entry : lanes_) {
      if (DeviceLane* lane = entry.load(std::memory_order_acquire)) lane->Poll();
    }
  }
  return nullptr;
}

void DeviceLane::Poll() {
  const CudaDriver& driver = *CudaDriver::Get();
  const auto pending = [&](CUevent event) {
    return driver.set_context(context_) == CUDA_SUCCESS &&
           driver.query_event(event) == CUDA_ERROR_NOT_READY;
  };
  const uint64_t end = launched_;
  for (; finished_ < end; ++finished_) {
    const Launch& launch = launches_[finished_ % kMaxLaunches];
    // Once the communicator is gone, the context may be too.
    if (recorder::IsMember(*session_, launch.calls[0].member) && pending(launch.end)) {
      return Show(finished_, end, pending(launch.start) ? recorder::kQueued : recorder::kRunning);
    }
  }
  if (slot_ != nullptr && slot_->wait.count > 0) {
    recorder::ChangeWait(*slot_, /*renew=*/false, [](journal::Wait& wait) { wait.count = 0; });
  }
}

void DeviceLane::Show(uint64_t oldest, uint64_t end, recorder::WaitState state) {
  if (slot_ == nullptr) slot_ = recorder::TakeWaitSlot(*session_);
  if (slot_ == nullptr) return;
  const Launch& launch = launches_[oldest % kMaxLaunches];
  journal::Wait wait = {slot_->wait.id, key_, launch.site, launch.step, state, launch.count};
  std::copy_n(launch.calls, launch.count, wait.calls);
  // The first later call of each channel stands for all that follow it there.
  for (uint64_t later = oldest + 1; later < end && wait.count < journal::kMaxAwaited; ++later) {
    const Launch& queued = launches_[later % kMaxLaunches];
    for (const Awaited& call : std::span(queued.calls, queued.count)) {
      if (wait.count == journal::kMaxAwaited ||
          std::any_of(wait.calls + launch.count, wait.calls + wait.count,
                      [&](const Awaited& listed) { return SameChannel(listed, call); })) {
        continue;
      }
      (wait.calls[wait.count++] = call).behind = 1;
    }
  }
  const journal::Wait& old = slot_->wait;
  const bool renew = shown_ != oldest + 1 || old.state != state;
  if (!renew && old.count == wait.count) return;
  shown_ = oldest + 1;
  recorder::ChangeWait(*slot_, renew, [&](journal::Wait& shown) {
    wait.id = shown.id;
    shown = wait;
  });
}

}  // namespace rankwatch::nccl
