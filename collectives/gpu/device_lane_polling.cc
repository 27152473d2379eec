// The part of DeviceLane that the poller runs.

#include <algorithm>
#include <utility>

#include "collectives/gpu/device_lane.h"
#include "collectives/recorder/recorder.h"

namespace rankwatch::gpu {
namespace {

using recorder::Awaited;

bool SameChannel(const Awaited& a, const Awaited& b) {
  const bool transfer = recorder::IsTransfer(a.operation) || recorder::IsTransfer(b.operation);
  return a.member == b.member && (!transfer || (a.operation == b.operation && a.peer == b.peer));
}

}  // namespace

bool DeviceLane::Pending(const Launch& of, CUevent event) const {
  const CudaDriver& driver = *CudaDriver::Get();
  // Once the communicator is gone, the context may be too.
  const bool usable = of.call_count == 0
                          ? recorder::HasMembers(*session_)
                          : recorder::IsMember(*session_, calls_[of.first_call % kMaxCalls].member);
  return usable && driver.set_context(context_) == CUDA_SUCCESS &&
         driver.query_event(event) == CUDA_ERROR_NOT_READY;
}

void DeviceLane::Poll(uint64_t elapsed_ns, bool host_waits) {
  const uint64_t end = launched_;
  for (; finished_ < end && !Pending(launch(finished_), launch(finished_).end); ++finished_) {
    if (timed_) Time(finished_);
    calls_finished_ += launch(finished_).call_count;
  }
  const bool behind_host = finished_ < end && Pending(launch(finished_), launch(finished_).start);
  if (timed_ && (finished_ < end ? behind_host : host_waits)) clock_.AddGpuBound(elapsed_ns);

  uint64_t oldest = finished_;
  while (oldest < end && launch(oldest).call_count == 0) ++oldest;
  std::optional<Head> head;
  if (oldest < end) {
    head = {oldest, oldest == finished_ && !behind_host ? recorder::kRunning : recorder::kQueued};
  }
  head_has_stood_ = std::exchange(head_, head) == head && head.has_value();
}

void DeviceLane::Time(uint64_t number) {
  const CudaDriver& driver = *CudaDriver::Get();
  const Launch& done = launch(number);
  float own_ms = 0, waiting_ms = 0;
  if (number == 0 || done.after_gap || !recorder::HasMembers(*session_) ||
      driver.elapsed_time(&own_ms, launch(number - 1).end, done.start) != CUDA_SUCCESS ||
      driver.elapsed_time(&waiting_ms, done.start, done.end) != CUDA_SUCCESS) {
    clock_.Spoil();
  }
  clock_.Add(std::max(own_ms, 0.F) * 1e6, std::max(waiting_ms, 0.F) * 1e6);
  journal::Mark mark = {recorder::NowNs(), done.step, done.thread, recorder::kGpuStep};
  if (done.ends_step && clock_.EndStep(done.host, mark)) {
    session_->journal.Append(journal::Type::kMark, mark);
  }
}

// Of the calls that are `behind`, the first of each channel stands for all that follow it there.
void DeviceLane::AppendCalls(uint64_t number, bool behind, journal::Wait& wait) const {
  const Launch& queued = launch(number);
  for (uint32_t i = 0; i < queued.call_count && wait.count < journal::kMaxAwaited; ++i) {
    const Awaited& call = calls_[(queued.first_call + i) % kMaxCalls];
    const auto stands_for_it = [&](const Awaited& listed) {
      return listed.behind != 0 && SameChannel(listed, call) && listed.sequence <= call.sequence;
    };
    if (behind && std::any_of(wait.calls, wait.calls + wait.count, stands_for_it)) continue;
    (wait.calls[wait.count++] = call).behind = behind;
  }
}

void DeviceLane::AppendRunning(const LaunchSet& launches, journal::Wait& wait) const {
  if (!head_has_stood_ || head_->state != recorder::kRunning ||
      !launches.Contains(index_, head_->launch)) {
    return;
  }
  if (wait.count == 0) {
    wait.site = launch(head_->launch).site;
    wait.step = launch(head_->launch).step;
  }
  AppendCalls(head_->launch, /*behind=*/false, wait);
}

void DeviceLane::Show() {
  if (slot_ == nullptr && head_has_stood_) slot_ = recorder::TakeWaitSlot(*session_);
  if (slot_ == nullptr) return;
  journal::Wait wait = {.lane = stream_key_};
  if (head_has_stood_) {
    wait.site = launch(head_->launch).site;
    wait.step = launch(head_->launch).step;
    wait.state = head_->state;
    AppendCalls(head_->launch, /*behind=*/false, wait);
    ForEach([&](const DeviceLane& lane) {
      for (uint64_t later = lane.finished_, end = lane.launched_; later < end; ++later) {
        if (&lane == this ? later > head_->launch
                          : lane.launch(later).after.Contains(index_, head_->launch)) {
          lane.AppendCalls(later, /*behind=*/true, wait);
        }
      }
    });
  }
  recorder::ShowWait(*slot_, wait, /*renew=*/std::exchange(shown_, head_) != head_);
}

}  // namespace rankwatch::gpu
