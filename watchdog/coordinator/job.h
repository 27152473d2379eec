#ifndef WATCHDOG_COORDINATOR_JOB_H_
#define WATCHDOG_COORDINATOR_JOB_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/coordinator.pb.h"
#include "watchdog/analysis/analysis.h"

namespace rankwatch {

// One job's analysis, and the agents that feed it. Thread-safe. Times are on a JobClock.
class Job {
 public:
  // Where an agent's verdicts go. Send must not block.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void Send(proto::Verdict verdict) = 0;
  };

  explicit Job(const proto::Hello& hello);

  // An agent whose stream has broken may attach again, and send again what may not have arrived.
  void Attach(Listener& agent, const proto::Hello& hello, absl::Time now);

  // Analyses the batch, answers its agent, and tells other agents what concerns them.
  void Add(Listener& agent, const proto::Batch& batch, absl::Time now);

  // Nothing more is sent to the agent, and nobody waits for its processes. Returns its last
  // verdict.
  proto::Verdict Detach(Listener& agent, absl::Time now);

 private:
  struct Agent {
    Listener* listener = nullptr;
    absl::btree_set<uint64_t> processes;
    absl::flat_hash_map<uint64_t, int> communicators;  // With how many of its ranks are in each.
    uint64_t batch = 0;
    uint64_t revision = 0;
    absl::Time heard;
    bool silent = false;
    bool ended = false;  // Its command has, or it is too old to say so.
  };

  void SetContact(Agent& agent, proto::Contact::State state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Announce(const Listener* always) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  proto::Verdict Progress(const Agent& agent) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  proto::Report Report() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  const uint32_t attempt_;
  const absl::Duration silence_limit_;
  absl::Mutex mutex_;
  absl::Time now_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Analysis analysis_ ABSL_GUARDED_BY(mutex_);
  std::map<uint64_t, Agent> agents_ ABSL_GUARDED_BY(mutex_);  // By their ids.
  absl::flat_hash_map<const Listener*, Agent*> attached_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_JOB_H_
