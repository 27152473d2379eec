#ifndef WATCHDOG_ANALYSIS_CALLS_DIVERGENCE_H_
#define WATCHDOG_ANALYSIS_CALLS_DIVERGENCE_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/time/time.h"
#include "proto/events.pb.h"
#include "watchdog/analysis/calls/sequence_matcher.h"
#include "watchdog/analysis/ranks/event_stamp.h"

namespace rankwatch {

// A position at which calls disagree, with what is needed to explain it. Ranks are the
// communicator's.
struct Divergence {
  std::shared_ptr<const Position> at;
  Positions before;
  EventStamp proof;
  bool certain;  // Otherwise only inferred keys differ, or the calls come after a capture.
  bool settled = false;
  int missing = 0;  // Until then, a rank that has not come.
  absl::btree_map<int, std::vector<proto::Note>> notes;
  // An empty collective that the rank made just before, where its peers' call is not empty.
  absl::btree_map<int, proto::Call> discarded;
};

// Ranks whose calls at a divergence agree with each other.
struct Side {
  const proto::Call* call;
  std::vector<int> ranks;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_DIVERGENCE_H_
