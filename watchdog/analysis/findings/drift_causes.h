#ifndef WATCHDOG_ANALYSIS_FINDINGS_DRIFT_CAUSES_H_
#define WATCHDOG_ANALYSIS_FINDINGS_DRIFT_CAUSES_H_

#include <cstdint>
#include <map>

#include "proto/report.pb.h"
#include "watchdog/analysis/model/job_model.h"

namespace rankwatch {

// What the hook has lately seen that could make one model's replicas part.
class DriftCauses {
 public:
  // Call these on either side of the comparison of the weights, which the optimizer's settings and
  // state have yet to change.
  void AddEarlierEvents(const Comparison& comparison);
  void AddOptimizer(const Comparison& comparison);

  // Adds the best evidence to the drift that `now` shows, in weights that last agreed at the
  // comparison numbered `agreed`, or at zero if never.
  void Explain(const Comparison& now, int64_t agreed, const JobModel& job,
               proto::Finding& finding) const;

 private:
  struct Sighting {
    int64_t first = 0, last = 0;  // The comparisons of the latest run in which it was seen.
    int64_t step = 0;             // The rest is of the first.
    uint64_t update_site = 0;
    bool on_every_rank = false;
    ReplicaColumn column;
    Votes votes;
  };

  void Add(const Comparison& comparison, const ReplicaColumn& column, const Votes& votes);

  std::map<proto::ReplicaPart::Kind, Sighting> sightings_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDINGS_DRIFT_CAUSES_H_
