#ifndef WATCHDOG_ANALYSIS_STRAGGLERS_H_
#define WATCHDOG_ANALYSIS_STRAGGLERS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "watchdog/analysis/episodes.h"
#include "watchdog/analysis/job_context.h"

namespace rankwatch {

// Where each rank's steps spend their time, and STRAGGLER. It goes by the medians of recent steps,
// so that one slow step, such as a checkpoint, makes no straggler.
class Stragglers {
 public:
  Stragglers(const JobContext& job, Counters& counters) : job_(job), episodes_(counters) {}

  // Takes the times in the mark of a step. Once a rank's GPU has timed one, its host's are ignored.
  void Add(Participant who, const proto::Mark& mark);
  void Tick(absl::Time now);

  void AppendFindings(std::vector<proto::Finding>& findings) const {
    episodes_.AppendFindings(findings);
  }
  void AppendTimes(proto::Report& report) const;

 private:
  struct Split {
    double loading_ms = 0, compute_ms = 0, waiting_ms = 0;
    double gpu_ms = 0;  // A part of `compute_ms`.
    double busy_ms() const { return loading_ms + compute_ms; }
  };
  struct Steps {
    std::deque<Split> recent;
    Split total;
    uint64_t count = 0;
    bool on_gpu = false;
  };

  proto::TimeSplit Show(Participant who, const Split& split) const;

  const JobContext& job_;
  Episodes episodes_;
  std::map<Participant, Steps> steps_;
  bool fresh_ = false;  // A step has come since the last tick.
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_STRAGGLERS_H_
