#ifndef WATCHDOG_COORDINATOR_JOBS_H_
#define WATCHDOG_COORDINATOR_JOBS_H_

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/random/random.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/coordinator.pb.h"
#include "watchdog/coordinator/job.h"
#include "watchdog/coordinator/job_clock.h"
#include "watchdog/trace/recent.h"

namespace rankwatch {

// Every job of a coordinator. A job lasts from its first agent's hello until its last agent leaves.
// Thread-safe.
class Jobs {
 public:
  static constexpr size_t kMaxNameBytes = 1024;
  static constexpr size_t kMaxAgents = size_t{1} << 18;  // That one job has ever had.

  // Is called from any thread, and must not block. `run` tells one job from all others.
  class Observer {
   public:
    virtual ~Observer() = default;
    virtual void Found(uint64_t run, const proto::Report& report,
                       const proto::Finding& finding) = 0;
    // Each trace is the content of one agent's file.
    virtual void Ended(uint64_t run, proto::Report report, std::vector<std::string> traces) = 0;
    virtual void Refused(const std::string& peer, const absl::Status& why) = 0;
  };

  struct Options {
    size_t max_jobs = SIZE_MAX;
    int64_t max_bytes = INT64_MAX;  // Of all jobs together.
    Policy limits;
    bool uses_keys = false;  // Otherwise a job's name is enough to join it and to read it.
    bool keeps_traces = false;
    Observer* observer = nullptr;
  };

  struct Totals {
    size_t jobs = 0, agents = 0;
    Job::Figures figures;  // Records dropped are those of ended jobs too.
  };

  class Seat;

  explicit Jobs(Options options) : options_(std::move(options)) {}

  absl::StatusOr<std::unique_ptr<Seat>> Enter(Job::Listener& listener, const proto::Hello& hello);
  absl::StatusOr<proto::StatusReply> Status(const proto::StatusRequest& request);
  Totals Measure();

  // No job is entered from now on, and none is blamed for losing its streams.
  void Abandon();

  bool abandoned() const { return abandoned_; }
  size_t agents() const { return agents_; }
  Observer* observer() const { return options_.observer; }

 private:
  using Name = std::tuple<std::string, std::string, uint32_t>;  // With the key and the attempt.
  struct Live;

  std::shared_ptr<Live> Find(const Name& name, const proto::Hello& hello) const
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  std::shared_ptr<Live> Start(const Name& name, const proto::Hello& hello)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Exit(Live& live);
  // Counts the job's memory. Past the limit, the job that came last is refused.
  void CountMemory(Live& live);
  absl::Status Full() const;
  std::vector<std::shared_ptr<Live>> All();

  const Options options_;
  std::atomic<size_t> agents_ = 0;
  std::atomic<int64_t> bytes_ = 0;
  absl::Mutex mutex_;
  std::multimap<Name, std::shared_ptr<Live>> jobs_ ABSL_GUARDED_BY(mutex_);
  absl::BitGen random_ ABSL_GUARDED_BY(mutex_);
  uint64_t started_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t records_dropped_ ABSL_GUARDED_BY(mutex_) = 0;
  std::atomic<bool> abandoned_ = false;
};

// One agent's place in a job. Its calls must not overlap, and Leave must be the last.
class Jobs::Seat {
 public:
  Seat(Jobs& jobs, std::shared_ptr<Live> live, Job::Listener& listener, const proto::Hello& hello);

  void Add(const proto::AgentMessage& message);

  // Returns the agent's last verdict.
  proto::Verdict Leave();

 private:
  struct Trace;
  friend struct Live;

  Jobs& jobs_;
  const std::shared_ptr<Live> live_;
  Job::Listener& listener_;
  Trace* trace_ = nullptr;
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_JOBS_H_
