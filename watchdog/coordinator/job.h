#ifndef WATCHDOG_COORDINATOR_JOB_H_
#define WATCHDOG_COORDINATOR_JOB_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/coordinator.pb.h"
#include "watchdog/analysis/analysis.h"

namespace rankwatch {

// One job's analysis, and the agents that feed it. Thread-safe.
class Job {
 public:
  // Where an agent's verdicts go. Send must not block.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void Send(proto::Verdict verdict) = 0;
  };

  explicit Job(const proto::Hello& hello);

  const std::string& name() const { return name_; }

  void Attach(Listener& agent);

  // Analyses the batch, answers its agent, and tells other agents what concerns them.
  void Add(Listener& agent, const proto::Batch& batch, absl::Time now);

  // Nothing more is sent to the agent, and nobody waits for its processes. Returns its last
  // verdict.
  proto::Verdict Detach(Listener& agent, absl::Time now);

 private:
  struct Agent {
    absl::flat_hash_set<uint64_t> processes;
    absl::flat_hash_map<uint64_t, int> communicators;  // With how many of its ranks are in each.
    uint64_t batch = 0;
    uint64_t revision = 0;
  };

  void Announce(const Listener* always) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  proto::Verdict Progress(const Agent& agent) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  proto::Report Report() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  absl::Mutex mutex_;
  Analysis analysis_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<Listener*, Agent> agents_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_JOB_H_
