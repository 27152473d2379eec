#ifndef WATCHDOG_ANALYSIS_CALLS_SEQUENCE_MATCHER_H_
#define WATCHDOG_ANALYSIS_CALLS_SEQUENCE_MATCHER_H_

#include <cstdint>
#include <deque>
#include <limits>
#include <memory>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "proto/events.pb.h"
#include "watchdog/analysis/calls/memory_reservation.h"

namespace rankwatch {

// A call, and the ranks of its communicator that made exactly that call.
struct Variant {
  proto::Call call;
  std::vector<int> ranks;
};

// Every member's nth call.
struct Position {
  uint64_t sequence;
  MemoryReservation memory;
  std::vector<Variant> variants;
  int callers = 0;
  bool mismatched = false;

  // Returns the variant that the ranks, which all made the call, now belong to.
  const Variant& Add(const proto::Call& call, absl::Span<const int> ranks);

  // Once all members have made one and the same call, the list of them says nothing.
  void ForgetRanks();

  const proto::Call* CallOf(int rank) const;

  // Whether replays of a CUDA graph may have moved one of the calls from its true place.
  bool after_capture() const;
};

using Positions = std::vector<std::shared_ptr<const Position>>;

// Lines up the calls of some members by sequence number, and knows how far all of them have come.
// It does not judge the calls. Memory is bounded by how far members run apart, up to kMaxWindow.
class SequenceMatcher {
 public:
  static constexpr size_t kMaxWindow = size_t{1} << 18;

  // Keeps `history` positions that every member has passed. The first call is `verified` + 1.
  SequenceMatcher(int members, size_t history, int64_t& account, uint64_t verified = 0);

  // Returns false unless the call is a later one than the member has made. A number that the member
  // skipped is a lost record.
  bool Reach(int member, uint64_t sequence);

  // Returns the position of a call that has been reached, or null if it is no longer or never kept.
  std::shared_ptr<Position> Open(uint64_t sequence);

  // The member's calls up to `after` will not come, and those up to `counted` have been counted.
  void Resume(int member, uint64_t after, uint64_t counted);

  // Whether `verified` waits for the member. At first it waits for all.
  void SetExpected(int member, bool expected);
  bool expected(int member) const { return members_[member].expected; }
  uint64_t reached(int member) const { return members_[member].reached; }

  // `verified` stops before this position, and few later ones are kept.
  void HaltAt(uint64_t sequence);
  uint64_t halted_at() const { return halted_at_; }
  bool halted() const { return halted_at_ != kNever; }

  // Moves `verified` on. Call after judging what Open returned, and after SetExpected.
  void Advance();

  // Every expected member has made its calls up to here.
  uint64_t verified() const { return verified_; }

  // Positions verified since the last call: those at which all members agreed, and those that some
  // member missed.
  uint64_t TakeChecked() { return std::exchange(checked_, 0); }
  uint64_t TakeUnchecked() { return std::exchange(unchecked_, 0); }

  // Positions past `verified` that some member has reached.
  uint64_t pending() const { return first_ + window_.size() - 1 - verified_; }

  // Returns null if the position is not kept.
  const Position* At(uint64_t sequence) const {
    return sequence - first_ < window_.size() ? window_[sequence - first_].get() : nullptr;
  }

  // The kept positions on either side of one, oldest first.
  Positions Before(uint64_t sequence) const;
  Positions After(uint64_t sequence) const;

 private:
  static constexpr uint64_t kNever = std::numeric_limits<uint64_t>::max();
  static constexpr uint64_t kKeptPastHalt = 256;

  struct Member {
    uint64_t reached;
    bool expected = true;
  };

  void VerifyUpTo(uint64_t sequence);

  MemoryReservation memory_;
  std::vector<Member> members_;
  size_t history_;
  std::deque<std::shared_ptr<Position>> window_;
  uint64_t first_;  // The sequence number of the window's front.
  uint64_t verified_;
  uint64_t halted_at_ = kNever;
  int laggards_;  // Expected members that have come no further than `verified`.
  uint64_t counted_ = 0;
  uint64_t checked_ = 0;
  uint64_t unchecked_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_SEQUENCE_MATCHER_H_
