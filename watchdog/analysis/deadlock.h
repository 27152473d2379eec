#ifndef WATCHDOG_ANALYSIS_DEADLOCK_H_
#define WATCHDOG_ANALYSIS_DEADLOCK_H_

#include <optional>

#include "absl/time/time.h"
#include "watchdog/analysis/habits.h"
#include "watchdog/analysis/stack_book.h"
#include "watchdog/analysis/wait_graph.h"

namespace rankwatch {

// How long a cycle of waits must have stood.
inline constexpr absl::Duration kCycleTime = absl::Seconds(1);

struct Cycle {
  enum State {
    kAsking,     // Whether another thread could break it is not known yet.
    kBreakable,  // One could, or the stacks did not show otherwise.
    kProven,
  };
  State state;
  Edges edges;
  absl::Time since;     // When its last wait began.
  bool closed = false;  // Every rank that it waits for is in it.
};

// Finds a cycle of lanes that each cannot go on before the next. The processes' stacks show whether
// they have other threads. They also come after the processes' earlier events, which proves that
// the waits stood at one time, however late any of them was heard of.
std::optional<Cycle> FindCycle(const WaitGraph& graph, const JobContext& job, StackBook& stacks,
                               absl::Time now);

// Blames those of a cycle's ranks that left their own order of calls, or else all of them.
void BlameCycle(const Edges& edges, const JobContext& job, const Habits& habits,
                proto::Finding& finding);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_DEADLOCK_H_
