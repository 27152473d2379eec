#ifndef WATCHDOG_ANALYSIS_MODEL_JOB_MODEL_H_
#define WATCHDOG_ANALYSIS_MODEL_JOB_MODEL_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/calls/communicator.h"
#include "watchdog/analysis/calls/group_claims.h"
#include "watchdog/analysis/model/replica_matcher.h"
#include "watchdog/analysis/ranks/event_stamp.h"
#include "watchdog/analysis/ranks/job_state.h"
#include "watchdog/analysis/ranks/stack_collector.h"

namespace rankwatch {

// All that a job's events have said: its ranks, its communicators, and how far their calls agree.
// It makes no finding. Detectors read it, and only Analysis changes it.
class JobModel : public JobState {
 public:
  explicit JobModel(Policy given) : JobState{std::move(given)} {}
  JobModel(const JobModel&) = delete;
  JobModel& operator=(const JobModel&) = delete;

  // For any event but a call. Returns false if it makes no sense, or no longer matters.
  bool Add(const proto::Event& event, const EventStamp& stamp);

  // Takes calls by the ranks that `first` names, which a large job's batches are mostly made of.
  void AddCalls(const proto::Event& first, absl::Span<const proto::Event* const> run,
                uint64_t batch_time_ns, absl::Time now);

  // Settles mismatches, lists the calls that peers have not made, and drops finished communicators.
  void Tick(absl::Time now);

  // The communicator's gates stop waiting for the members that lag.
  void OpenGates(uint64_t communicator);

  // Returns null for a communicator that is not known, or no longer.
  const Communicator* find(uint64_t id) const;
  void ForEachCommunicator(absl::FunctionRef<void(const Communicator&)> visit) const;
  void ForEachGroup(absl::FunctionRef<void(const GroupClaims&)> visit) const;

  // Visits each call that some rank left without making, as its caller's wait. It may never have
  // been waited for: the root of a small broadcast, for one, goes on alone.
  void ForEachUnanswered(
      absl::FunctionRef<void(uint64_t process, const StandingWait&)> visit) const;

  bool InACommunicator(uint64_t process) const;

  // The rank that the thread last called for, if the process has joined anything.
  std::optional<Participant> RankOfThread(uint64_t process, uint32_t thread) const;

  // Adds the counts of what was checked, and of what was not.
  void AddTotals(proto::Report& report) const;

  // An estimate of the job's memory.
  int64_t bytes() const;

  uint64_t operations_checked() const { return tally_.checked; }
  uint64_t records_dropped() const { return dropped_; }

  // For each communicator that has moved on since the last call, how far its calls are verified.
  absl::flat_hash_map<uint64_t, uint64_t> TakeVerified() { return std::exchange(verified_, {}); }

  // Whether some process has been closed since the last call.
  bool TakeClosed() { return std::exchange(closed_, false); }

  // Once the job has been told to end: the event's ordinal, and the signal.
  struct Ending {
    uint64_t ordinal;
    int signal;
  };
  std::optional<Ending> ending;

  absl::Status limits;  // Which of the policy's limits the job has passed.
  Counters counters;
  StackCollector stacks;
  ReplicaMatcher replicas;

 private:
  struct Tracked {
    std::optional<Communicator> communicator;
    GroupClaims claims;
    std::optional<uint64_t> alias;
    bool native = false;
    std::optional<StandingWait> unanswered;
    bool evidence = false;  // A rank ended while waiting on it, so it is kept.
  };

  void Take(const proto::Event& event, const EventStamp& stamp);
  void Join(const proto::Join& join, const EventStamp& stamp);
  void Leave(uint64_t process, uint64_t communicator, int rank);
  void Declare(const proto::Group& group, const EventStamp& stamp);
  void Device(const proto::Device& device, const EventStamp& stamp);
  void Mark(const proto::Mark& mark, const EventStamp& stamp);
  void Note(const proto::Note& note, const EventStamp& stamp);
  void Exit(const proto::Exit& exit, const EventStamp& stamp);
  void Contact(proto::Contact::State state, const EventStamp& stamp);

  // Changes each communicator that the process is in, given the process's rank there.
  void ChangeMemberships(uint64_t process, absl::FunctionRef<void(Communicator&, int)> change);

  // The detectors look no further at the process's family, and go on with the others.
  void Close(uint64_t process, absl::Time stopped_at = absl::InfiniteFuture());

  void KeepAsEvidence(const proto::Wait& wait);
  void Publish(uint64_t id, const Tracked& tracked);
  uint64_t Resolve(uint64_t id) const;

  Tally tally_;
  std::map<uint64_t, Tracked> communicators_;
  std::map<uint64_t, GroupClaims> groups_;
  absl::flat_hash_map<uint64_t, uint64_t> aliases_;
  // The communicators and ranks that each live process holds.
  absl::flat_hash_map<uint64_t, absl::flat_hash_set<std::pair<uint64_t, int>>> memberships_;
  absl::flat_hash_map<uint64_t, uint64_t> verified_;
  // Which of its ranks each thread of a process with several called for last.
  std::map<std::pair<uint64_t, uint32_t>, uint32_t> thread_ranks_;
  bool closed_ = false;

  std::optional<proto::Update> last_update_;
  uint64_t dropped_ = 0;
  uint64_t gate_timeouts_ = 0;
  absl::btree_set<std::string> not_watched_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_MODEL_JOB_MODEL_H_
