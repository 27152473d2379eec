#ifndef WATCHDOG_ANALYSIS_ANALYSIS_H_
#define WATCHDOG_ANALYSIS_ANALYSIS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/events.pb.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/bad_inputs.h"
#include "watchdog/analysis/communicator.h"
#include "watchdog/analysis/exits.h"
#include "watchdog/analysis/group_mismatch.h"
#include "watchdog/analysis/hangs.h"
#include "watchdog/analysis/held_gates.h"
#include "watchdog/analysis/stragglers.h"

namespace rankwatch {

inline constexpr int kReportFormat = 1;

// Turns one job's events into findings. It does no I/O and has no clock or thread. Each process's
// events must come in order; those of different processes may interleave in any way. Events that
// make no sense are ignored.
class Analysis {
 public:
  explicit Analysis(Policy policy = {});
  Analysis(const Analysis&) = delete;
  Analysis& operator=(const Analysis&) = delete;

  // An empty batch lets time pass.
  void Add(const proto::Batch& batch, absl::Time now);

  // Takes in what the latest events mean, which Add does only now and then.
  void Tick(absl::Time now);

  // How many agents have been heard of, and how many the launcher has started, if that is known.
  void SetAgents(int heard, int expected);

  // Events are reaching the analysis this late, so waits may last as much longer.
  void SetLag(absl::Duration lag) { job_.lag = lag; }

  // An estimate of the job's memory.
  int64_t bytes() const;

  // Gives up on the job, for a limit that is not the policy's.
  void Refuse(const absl::Status& why) { limits_.Update(why); }

  // Which of the policy's limits the job has passed. No event is taken in after that.
  const absl::Status& limits() const { return limits_; }

  // The processes whose stacks are wanted since the last call, each with its request's number.
  std::map<uint64_t, uint64_t> TakeStackRequests() { return stacks_.TakeRequests(); }

  // For each communicator that has moved on since the last call, how far its calls are verified.
  absl::flat_hash_map<uint64_t, uint64_t> TakeVerified() { return std::exchange(verified_, {}); }

  // Grows whenever the findings change.
  uint64_t revision() const { return counters_.revision; }

  uint64_t operations_checked() const { return tally_.checked; }
  uint64_t records_dropped() const { return dropped_; }
  const Processes& processes() const { return job_.processes; }
  const Kinship& kinship() const { return job_.kinship; }

  // Every rank and every agent that is known of has been seen.
  bool complete() const;

  // Of the live processes' waits that are known to hold a thread or a stream.
  absl::Duration LongestWait(absl::Time now) const;

  // With `stacks_since`, it asks for stacks, and shows those that are as fresh.
  proto::Whereabouts Locate(absl::Time now, std::optional<absl::Time> stacks_since);

  // The facts. Their wording is added by watchdog/report.
  proto::Report Report() const;

 private:
  struct Tracked {
    std::optional<Communicator> communicator;
    GroupClaims claims;
    std::optional<uint64_t> alias;
    bool native = false;
    std::optional<StandingWait> unanswered;
    bool evidence = false;  // A rank ended while waiting on it, so it is kept.
  };

  void Add(const proto::Event& event, const Proof& proof);
  // Changes each communicator that the process is in, given the process's rank there.
  void ChangeMemberships(uint64_t process, absl::FunctionRef<void(Communicator&, int)> change);
  void Device(const proto::Device& device, const Proof& proof);
  void Join(const proto::Join& join, const Proof& proof);
  void Leave(uint64_t process, uint64_t communicator, int rank);
  void Declare(const proto::Group& group, const Proof& proof);
  // Takes calls by the ranks that `first` names, which a large job's batches are mostly made of.
  void Calls(const proto::Event& first, absl::Span<const proto::Event* const> run,
             uint64_t batch_time_ns, absl::Time now);
  void Mark(const proto::Mark& mark, const Proof& proof);
  void Note(const proto::Note& note, const Proof& proof);
  void Exit(const proto::Exit& exit, const Proof& proof);
  void Contact(proto::Contact::State state, const Proof& proof);
  void End(const proto::Ending& ending, const Proof& proof);
  // The detectors look no further at the process's family, and go on with the others.
  void Close(uint64_t process, absl::Time stopped_at = absl::InfiniteFuture());
  void CheckLimits();
  void TickCommunicators(absl::Time now);
  void OpenGates(const std::vector<uint64_t>& communicators);
  void KeepAsEvidence(const proto::Wait& wait);
  void Publish(uint64_t id, const Tracked& tracked);
  uint64_t Resolve(uint64_t id) const;

  JobContext job_;
  Tally tally_;
  std::map<uint64_t, Tracked> communicators_;
  std::map<uint64_t, GroupClaims> groups_;
  absl::flat_hash_map<uint64_t, uint64_t> aliases_;
  // The communicators and ranks that each live process holds.
  absl::flat_hash_map<uint64_t, absl::flat_hash_set<std::pair<uint64_t, int>>> memberships_;
  absl::flat_hash_map<uint64_t, uint64_t> verified_;

  // Which of its ranks each thread of a process with several called for last.
  std::map<std::pair<uint64_t, uint32_t>, uint32_t> thread_ranks_;

  Counters counters_;
  Habits habits_;
  StackBook stacks_;
  Hangs hangs_{job_, habits_, stacks_, counters_};
  Exits exits_{job_, stacks_, counters_};
  HeldGates held_gates_{job_};
  Stragglers stragglers_{job_, counters_};
  BadInputs bad_inputs_{job_, counters_};

  absl::Status limits_;
  absl::Time next_tick_ = absl::InfinitePast();
  // Once the job has been told to end: the event's ordinal, and the signal.
  std::optional<uint64_t> ending_;
  int ending_signal_ = 0;

  std::optional<proto::Update> last_update_;
  uint64_t dropped_ = 0;
  uint64_t gate_timeouts_ = 0;
  absl::btree_set<std::string> not_watched_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_ANALYSIS_H_
