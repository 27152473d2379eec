#ifndef WATCHDOG_ANALYSIS_RANKS_CALL_HISTORY_H_
#define WATCHDOG_ANALYSIS_RANKS_CALL_HISTORY_H_

#include <cstdint>
#include <map>
#include <set>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "proto/events.pb.h"
#include "watchdog/analysis/ranks/processes.h"

namespace rankwatch {

// Each rank's recent order of calls, across its communicators.
class CallHistory {
 public:
  struct LastCall {
    uint64_t communicator = 0, sequence = 0;
    proto::Operation operation = proto::UNKNOWN_OPERATION;
    int rank = 0, peer = 0, tag = 0;
  };

  // Each of the callers, which are given with their ranks in the communicator, made all the calls.
  void Add(absl::Span<const proto::Event* const> calls, absl::Span<const Participant> callers,
           absl::Span<const int> ranks);
  void Forget(Participant who) { histories_.erase(who); }

  // Its communicator is zero if the rank has made none.
  LastCall last_call(Participant who) const;

  // Forgets the rank's history when records are lost, or the calls around the gap would look like
  // an order that it has used.
  void NoticeGap(Participant who) { histories_[who] = {.last = last_call(who), .after_gap = true}; }
  void NoticeStep(Participant who) { histories_[who].after_gap = false; }

  // Of ranks that are each stuck at a call, those that left their own earlier order on the way
  // there. Empty if that sets none of them apart.
  std::set<Participant> Strays(const std::map<Participant, const proto::AwaitedCall*>& stuck) const;

 private:
  static constexpr size_t kKept = 512, kRoom = 640;

  struct Entry {
    uint32_t what;   // Equal for calls that do the same. Zero is the start of a step.
    uint32_t which;  // Tells the call from its repeats.
  };
  struct History {
    LastCall last;
    std::vector<Entry> entries;
    int64_t step = -1;
    bool after_gap = false;  // The next call may not be the first of its step.
  };

  static bool Strayed(const History& history, size_t at);

  absl::flat_hash_map<Participant, History> histories_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_RANKS_CALL_HISTORY_H_
