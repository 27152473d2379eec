#ifndef WATCHDOG_ANALYSIS_CALLS_COMMUNICATOR_H_
#define WATCHDOG_ANALYSIS_CALLS_COMMUNICATOR_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/calls/divergence.h"
#include "watchdog/analysis/calls/sequence_matcher.h"
#include "watchdog/analysis/calls/signature.h"
#include "watchdog/analysis/ranks/job_state.h"

namespace rankwatch {

struct Tally {
  uint64_t checked = 0;
  uint64_t unchecked = 0;      // Not seen on every member.
  uint64_t after_capture = 0;  // Not seen on every member, where replays may be the reason.
  uint64_t from_any_source = 0;
  int64_t bytes = 0;  // Of the communicators and the calls that they keep.
};

// Compares the calls made on one communicator.
class Communicator {
 public:
  // A member that has not joined this long after the first call is out of sight.
  static constexpr absl::Duration kJoinTime = absl::Seconds(2);
  // Agents find a coordinator that has been started again one by one.
  static constexpr absl::Duration kRejoinTime = absl::Seconds(8);

  // Adds to `tally` as calls are compared.
  Communicator(int size, const JobState& job, Tally& tally);

  int size() const { return static_cast<int>(members_.size()); }

  // Returns false if the rank is taken.
  bool Join(const proto::Join& join, Participant who, const EventStamp& stamp);

  // These three keep `verified`, and so the gates, from waiting for some members.
  // For one whose agent is silent:
  void SetHeard(int rank, bool heard);

  // For one whose next call may have been lost, until it makes another:
  void NoticeDrop(int rank);

  // For all that it waits for now, from here on:
  void StopExpectingLaggards();

  void SetDevice(int rank, const proto::Device& device);

  // Returns who left, if `process` held the rank.
  std::optional<Participant> Leave(int rank, uint64_t process);

  bool Holds(uint64_t process, int rank) const;

  // Both return whether a finding changed. `ranks` all made the call, and are held. The call is
  // that of the first.
  bool Add(const proto::Call& call, absl::Span<const int> ranks, const EventStamp& stamp);
  bool Tick(absl::Time now);

  uint64_t verified() const { return collectives_.matcher.verified(); }
  uint64_t reached(int rank) const { return collectives_.matcher.reached(rank); }
  bool lags(int rank) const {
    return collectives_.matcher.expected(rank) && reached(rank) <= verified();
  }

  // Whether one of the unverified collectives up to `sequence` cannot end without every member.
  bool NeedsAllMembers(uint64_t sequence) const;

  // Calls that some member has made and another has not, unless a mismatch is the reason.
  uint64_t pending() const;

  // Nothing more can happen here, and there is nothing to report.
  bool finished() const;

  void ForEachDivergence(
      absl::FunctionRef<void(const Divergence&, const SequenceMatcher&)> visit) const;

  // The latest run of steps in which every member had that list of keys, or null.
  const proto::StepRange* StepsWithKeys(uint64_t keys) const;

  // The process whose call proved a mismatch that has put the calls out of step, or zero.
  uint64_t HaltedBy() const;

  // Who holds or held the rank.
  const std::optional<Participant>& who(int rank) const { return members_[rank].who; }
  bool left(int rank) const { return members_[rank].left; }

  // The global ranks of the members, if one of them has listed them.
  const std::vector<int>& listed_members() const { return listed_members_; }

  // Whether `rank` has made the call that goes with a member's, or nothing if that is not known.
  std::optional<bool> Made(const proto::AwaitedCall& call, int rank) const;

  // Whether `rank` has made a call that connects it to the caller, if not the one that is awaited.
  bool Connects(const proto::AwaitedCall& call, int rank) const;

  // Whether `rank` has come to a member's meeting, or nothing if that is not known.
  std::optional<bool> Came(const proto::AwaitedCall& meeting, int rank) const;

  // Adds to their callers' lives the calls on GPUs that have been the first without a peer's for
  // at least `age`. Call at every tick.
  void ListUnmetCalls(absl::Duration age, absl::Time now, Lives& lives);

  // The record of a member's call, if it is still kept.
  const proto::Call* Find(const proto::AwaitedCall& call) const;

  // The first collective that a member has made and one that has left never did.
  std::optional<proto::AwaitedCall> Unanswered() const;

  // A rank that has not joined stands for itself.
  int GlobalRank(int rank) const;

 private:
  struct Member {
    std::optional<Participant> who;
    bool left = false;
    uint64_t last_heard = 0;  // The ordinal of its join or its last collective.
    uint64_t meetings = 0;
    bool has_called = false;
    bool on_gpu = false;
    bool followed = false;
    bool captured = false;
    // Reasons for which `verified` does not wait for it.
    bool silent = false;
    bool dropped = false;
    bool runs_apart = false;
  };

  // Calls that are paired in order: the collectives, or one rank's sends to another.
  struct Sequence {
    SequenceMatcher matcher;
    std::vector<Divergence> divergences;
    uint64_t last_heard[2] = {};  // Of sends and receives: the ordinal of each end's last call.
    uint64_t unmet = 0;           // The first call that some member has not made, and since when.
    absl::Time unmet_since;
  };
  static constexpr int kSender = 0, kReceiver = 1;
  using Channel = std::tuple<int, int, int>;  // Sender, receiver, tag.

  void UpdateExpected(int rank);
  // Whether the member's calls are all recorded, and each only once.
  bool Counted(int rank) const;
  bool AddTransfer(const proto::Call& call, const EventStamp& stamp);
  bool AddTo(Sequence& sequence, const proto::Call& call, absl::Span<const int> ranks,
             const EventStamp& stamp);
  void Diverge(Sequence& sequence, const std::shared_ptr<Position>& at, bool certain,
               const EventStamp& stamp);
  void KeepNotes(Divergence& divergence, const proto::Call& call, absl::Span<const int> ranks);
  void Advance(Sequence& sequence);
  void NoteKeys(const Position& position);
  bool Settle(Sequence& sequence, absl::Time now);
  const Sequence* SequenceOf(const proto::AwaitedCall& call) const;

  const JobState& job_;
  Tally& tally_;
  std::vector<Member> members_;
  absl::flat_hash_map<int, proto::Call> discarded_;  // Each rank's last empty collective.
  std::vector<int> listed_members_;
  int present_ = 0;
  Sequence collectives_;
  std::map<Channel, Sequence> transfers_;
  absl::flat_hash_set<int> any_source_receivers_;
  std::optional<absl::Time> first_call_;
  absl::Duration join_time_ = kJoinTime;
  bool gave_up_on_absent_ = false;
  bool warned_ = false;
  bool captured_ = false;
  bool on_gpu_ = false;
  // For each list of keys, the latest run of steps in which every member had it.
  absl::flat_hash_map<uint64_t, proto::StepRange> steps_with_keys_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_COMMUNICATOR_H_
