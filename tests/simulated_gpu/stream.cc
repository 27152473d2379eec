#include "tests/simulated_gpu/stream.h"

#include <pthread.h>

#include <thread>
#include <utility>
#include <vector>

#include "tests/simulated_gpu/capture.h"

namespace rankwatch::simulated {
namespace {

constexpr uintptr_t kLastDefaultHandle = 2;

std::mutex streams_mutex;
auto& streams = *new std::vector<Stream*>;

}  // namespace

int& CurrentDevice() {
  static thread_local int device = 0;
  return device;
}

Stream& Stream::Make() {
  const std::lock_guard lock(streams_mutex);
  return *streams.emplace_back(new Stream);
}

Stream& Stream::Of(void* handle) {
  if (reinterpret_cast<uintptr_t>(handle) > kLastDefaultHandle)
    return *static_cast<Stream*>(handle);
  static Stream* defaults[kDevices];
  static std::once_flag made[kDevices];
  std::call_once(made[CurrentDevice()], [] { defaults[CurrentDevice()] = &Make(); });
  return *defaults[CurrentDevice()];
}

void Stream::SynchronizeDevice() {
  std::unique_lock lock(streams_mutex);
  const std::vector<Stream*> all = streams;
  lock.unlock();
  for (Stream* stream : all) {
    if (stream->device() == CurrentDevice()) stream->Synchronize();
  }
}

void Stream::Submit(Work work) {
  if (const std::shared_ptr<Capture> capture = CaptureOf(*this))
    return capture->Add(std::move(work));
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return queue_.size() < kMaxQueued; });
  queue_.push_back(std::move(work));
  if (++submitted_ == 1) std::thread(&Stream::Run, this).detach();
  changed_.notify_all();
}

void Stream::Run() {
  pthread_setname_np(pthread_self(), "cuda-EvtHandlr");
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [&] { return !queue_.empty(); });
    const Work next = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    next();
    lock.lock();
    ++done_;
    changed_.notify_all();
  }
}

uint64_t Stream::submitted() {
  const std::lock_guard lock(mutex_);
  return submitted_;
}

bool Stream::Reached(uint64_t count) {
  const std::lock_guard lock(mutex_);
  return done_ >= count;
}

void Stream::WaitFor(uint64_t count) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return done_ >= count; });
}

void Event::RecordOn(Stream& stream) {
  Record record = {.capture = CaptureOf(stream)};
  if (record.capture == nullptr) {
    if (timed_) {
      record.reached_at = std::make_shared<std::chrono::steady_clock::time_point>();
      stream.Submit([at = record.reached_at] { *at = std::chrono::steady_clock::now(); });
    }
    record.stream = &stream;
    record.count = stream.submitted();
  }
  const std::lock_guard lock(mutex_);
  last_ = std::move(record);
}

Record Event::last() {
  const std::lock_guard lock(mutex_);
  return last_;
}

}  // namespace rankwatch::simulated
