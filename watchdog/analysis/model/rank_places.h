#ifndef WATCHDOG_ANALYSIS_MODEL_RANK_PLACES_H_
#define WATCHDOG_ANALYSIS_MODEL_RANK_PLACES_H_

#include <optional>

#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/model/job_model.h"
#include "watchdog/analysis/ranks/stack_collector.h"

namespace rankwatch {

// Where each rank is and who waits for whom, with no judgement. With `stacks_since`, it asks for
// the stacks of some ranks at each place, and shows those that are as fresh.
proto::RankPlaces FindRankPlaces(const JobModel& job, StackCollector& stacks, absl::Time now,
                                 std::optional<absl::Time> stacks_since);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_MODEL_RANK_PLACES_H_
