#ifndef WATCHDOG_COORDINATOR_JOB_H_
#define WATCHDOG_COORDINATOR_JOB_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "proto/coordinator.pb.h"
#include "watchdog/analysis/analysis.h"
#include "watchdog/coordinator/family_report.h"
#include "watchdog/coordinator/lag.h"
#include "watchdog/coordinator/verified_calls.h"

namespace rankwatch {

// A coordinator slows its agents' batches to about one in this time, over all of them.
inline constexpr absl::Duration kPacePerAgent = absl::Microseconds(250);

// One job's analysis, and the agents that feed it. Thread-safe. Times are on a JobClock.
class Job {
 public:
  // Where an agent's verdicts go. Neither call may block.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void Send(proto::Verdict verdict) = 0;
    // What the agent sends from now on is ignored.
    virtual void Refuse(const absl::Status&) {}
  };

  struct Options {
    Policy limits;  // The rest of the policy comes from the hello.
    uint64_t run = 1;
    // Called once for each finding, when it is settled. It must not block.
    std::function<void(const proto::Report&, const proto::Finding&)> on_finding;
  };

  struct Figures {
    int ranks = 0;
    uint64_t records_dropped = 0;
    absl::Duration longest_wait, lag;
  };

  explicit Job(const proto::Hello& hello) : Job(hello, Options()) {}
  Job(const proto::Hello& hello, Options options);

  // An agent whose stream has broken may attach again, and send again what may not have arrived.
  void Attach(Listener& agent, const proto::Hello& hello, absl::Time now);

  // Analyses the batch, and tells agents what concerns them. Returns false if it was not new.
  bool Add(Listener& agent, const proto::Batch& batch, absl::Time now);

  // Nothing more is sent to the agent, and nobody waits for its processes. Returns its last
  // verdict.
  proto::Verdict Detach(Listener& agent, absl::Time now);

  // For a replay, in which the traces of some agents may be missing.
  void ExpectAgents(int count);

  // The coordinator is going away, so what becomes of the streams says nothing about the job.
  void Abandon();

  // The worded report for the whole job. Findings that were never settled are passed on now.
  proto::Report End();

  // Without `request`, the job's report and whereabouts are left out.
  proto::JobStatus Status(const proto::StatusRequest* request);
  Figures Measure();

  // All of the job's ranks are under agents that are here, so another agent is another job's.
  bool full() const { return full_; }

  // An estimate of its memory.
  int64_t bytes() const { return bytes_; }

  // Turns its agents away, for a limit that is not the job's own.
  void Refuse(const absl::Status& why);

 private:
  struct Agent {
    int index;
    Listener* listener = nullptr;
    AgentProcesses processes;
    std::set<uint64_t> victims;  // Its processes that are being stopped.
    uint64_t batch = 0;
    uint64_t saved_for = 0;
    absl::Time heard, answered;
    absl::Duration lag;
    std::vector<std::pair<uint64_t, uint64_t>> stack_requests;
    bool report_due = false;
    bool withheld = false;  // Its last report lacked another family's finding.
    bool silent = false;
    bool ended = false;  // Its command has.
  };

  void Notice(Agent& agent, const proto::Event& event) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void SetContact(Agent& agent, proto::Contact::State state) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Finds the agents that have gone silent, counts those that run, and sees how far their stops
  // are.
  void CheckSilence() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // Sends a verdict to the agents in `due_`, and to others that there is news for.
  void Announce() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void ReviseReport() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void MakeReport() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void PassOnFindings(bool settled_only) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  proto::Verdict VerdictFor(Agent& agent) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  // In a large job, an agent is not told of everything at once.
  bool crowded() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  absl::Duration pace() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const std::string name_;
  const uint32_t attempt_;
  const Options options_;
  const absl::Duration stall_after_;
  std::atomic<bool> full_ = false;
  std::atomic<int64_t> bytes_ = 0;

  absl::Mutex mutex_;
  absl::Time now_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  absl::Time next_silence_check_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  Analysis analysis_ ABSL_GUARDED_BY(mutex_);
  uint64_t checked_before_ ABSL_GUARDED_BY(mutex_) = 0;  // By an earlier coordinator.
  Lag lag_ ABSL_GUARDED_BY(mutex_);
  bool abandoned_ ABSL_GUARDED_BY(mutex_) = false;

  std::deque<Agent> agents_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, Agent*> by_id_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<const Listener*, Agent*> attached_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<uint64_t, Agent*> owners_ ABSL_GUARDED_BY(mutex_);  // By process.
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  int stopping_ ABSL_GUARDED_BY(mutex_) = 0;
  uint64_t all_saved_for_ ABSL_GUARDED_BY(mutex_) = 0;
  VerifiedCalls verified_ ABSL_GUARDED_BY(mutex_);
  std::vector<int> due_ ABSL_GUARDED_BY(mutex_);

  proto::Report report_ ABSL_GUARDED_BY(mutex_);
  std::optional<proto::Report> packed_ ABSL_GUARDED_BY(mutex_);  // In a crowded job.
  uint64_t report_revision_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time reported_at_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  std::optional<absl::Time> untold_since_ ABSL_GUARDED_BY(mutex_);
  std::set<std::tuple<uint64_t, int, int>> passed_on_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_JOB_H_
