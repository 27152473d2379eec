#ifndef TESTS_SIMULATED_GPU_STREAM_H_
#define TESTS_SIMULATED_GPU_STREAM_H_

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>

namespace rankwatch::simulated {

using Work = std::function<void()>;

inline constexpr int kDevices = 8;

// The calling thread's.
int& CurrentDevice();

// A thread with a queue. It is never freed.
class Stream {
 public:
  static Stream& Make();

  // A default stream's handle stands for the current device's.
  static Stream& Of(void* handle);

  // Waits for every stream of the current device.
  static void SynchronizeDevice();

  int device() const { return device_; }

  // Queues the work, or in a capture adds it to the graph. As in CUDA, it blocks while the queue is
  // full.
  void Submit(Work work);

  // These count the work that has been queued.
  uint64_t submitted();
  bool Reached(uint64_t count);
  void WaitFor(uint64_t count);
  void Synchronize() { WaitFor(submitted()); }

 private:
  static constexpr size_t kMaxQueued = 1024;

  void Run();

  const int device_ = CurrentDevice();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Work> queue_;
  uint64_t submitted_ = 0;
  uint64_t done_ = 0;
};

struct Capture;

// What an event was last recorded after.
struct Record {
  Stream* stream = nullptr;
  uint64_t count = 0;
  std::shared_ptr<std::chrono::steady_clock::time_point> reached_at;  // If the event is timed.
  std::shared_ptr<Capture> capture;

  bool reached() const { return stream == nullptr || stream->Reached(count); }
};

class Event {
 public:
  explicit Event(bool timed) : timed_(timed) {}
  static Event& Of(void* handle) { return *static_cast<Event*>(handle); }

  void RecordOn(Stream& stream);
  Record last();

 private:
  const bool timed_;
  std::mutex mutex_;
  Record last_;
};

}  // namespace rankwatch::simulated

#endif  // TESTS_SIMULATED_GPU_STREAM_H_
