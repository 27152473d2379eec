#ifndef WATCHDOG_DAEMON_WORKER_H_
#define WATCHDOG_DAEMON_WORKER_H_

#include <cstddef>
#include <deque>
#include <functional>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace rankwatch {

// Does tasks in order on a thread of its own, so that a slow disk or server holds up no job.
class Worker {
 public:
  // `idle` is done after each `idle_time` with no task.
  explicit Worker(size_t max_weight, absl::Duration idle_time = absl::InfiniteDuration(),
                  std::function<void()> idle = nullptr)
      : room_(max_weight), thread_([this, idle_time, idle = std::move(idle)] {
          while (const std::function<void()> task = Next(idle_time, idle)) task();
        }) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Does the tasks that are left first.
  ~Worker() {
    {
      const absl::MutexLock lock(mutex_);
      ending_ = true;
    }
    thread_.join();
  }

  // Returns false if the tasks that wait would weigh too much with this one.
  bool Add(std::function<void()> task, size_t weight = 1) {
    const absl::MutexLock lock(mutex_);
    if (weight > room_) return false;
    room_ -= weight;
    tasks_.emplace_back(std::move(task), weight);
    return true;
  }

  // For a task: returns after `time`, or early and true if the worker is being ended.
  bool Pause(absl::Duration time) {
    const absl::MutexLock lock(mutex_);
    return mutex_.AwaitWithTimeout(absl::Condition(&ending_), time);
  }

 private:
  std::function<void()> Next(absl::Duration idle_time, const std::function<void()>& idle) {
    const absl::MutexLock lock(mutex_);
    const auto ready = [this]()
                           ABSL_NO_THREAD_SAFETY_ANALYSIS { return ending_ || !tasks_.empty(); };
    if (!mutex_.AwaitWithTimeout(absl::Condition(&ready), idle_time)) return idle;
    if (tasks_.empty()) return nullptr;
    auto [task, weight] = std::move(tasks_.front());
    tasks_.pop_front();
    room_ += weight;
    return std::move(task);
  }

  absl::Mutex mutex_;
  std::deque<std::pair<std::function<void()>, size_t>> tasks_ ABSL_GUARDED_BY(mutex_);
  size_t room_ ABSL_GUARDED_BY(mutex_);
  bool ending_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_DAEMON_WORKER_H_
