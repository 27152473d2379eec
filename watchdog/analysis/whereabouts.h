#ifndef WATCHDOG_ANALYSIS_WHEREABOUTS_H_
#define WATCHDOG_ANALYSIS_WHEREABOUTS_H_

#include <optional>

#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/habits.h"
#include "watchdog/analysis/job_context.h"
#include "watchdog/analysis/stack_book.h"

namespace rankwatch {

// Where each rank is and who waits for whom, with no judgement. With `stacks_since`, it asks for
// the stacks of some ranks at each place, and shows those that are as fresh.
proto::Whereabouts FindWhereabouts(const JobContext& job, const Habits& habits, StackBook& stacks,
                                   absl::Time now, std::optional<absl::Time> stacks_since);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_WHEREABOUTS_H_
