#ifndef WATCHDOG_ANALYSIS_FINDINGS_DETECTOR_H_
#define WATCHDOG_ANALYSIS_FINDINGS_DETECTOR_H_

#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/findings/episodes.h"
#include "watchdog/analysis/model/job_model.h"
#include "watchdog/analysis/model/wait_graph.h"

namespace rankwatch {

// Reads the job's model, and makes the findings of one kind or of a few that are alike. A detector
// is one file that overrides what it needs, with a Registration, and one line in detectors.cc.
class Detector {
 public:
  explicit Detector(JobModel& job)
      : job_(job), stacks_(job.stacks), counters_(job.counters), episodes_(job.counters) {}
  virtual ~Detector() = default;

  // Sees each event but calls, once the model has taken it in.
  virtual void Notice(const proto::Event&, const EventStamp&) {}

  // Is called about every 50 ms, with the live processes' waits. Returns whether it explains why
  // the job is not moving, which suppresses the detectors that yield to it.
  virtual bool Tick(const WaitGraph&, absl::Time) { return false; }

  // Is called in place of Tick, with the name of the detector that suppresses this one.
  virtual void Yield(std::string_view) {}

  // `findings` has those of the detectors that come before it.
  virtual void AppendFindings(std::vector<proto::Finding>& findings) const {
    episodes_.AppendFindings(findings);
  }

  // Adds to a report whose findings are chosen and in order.
  virtual void AddToReport(proto::Report&) const {}

  void NoticeClosed() { episodes_.EndIfClosed(job_.lives); }

 protected:
  const JobModel& job_;
  StackCollector& stacks_;
  Counters& counters_;
  Episodes episodes_;
};

using DetectorFactory = std::unique_ptr<Detector> (*)(JobModel&);
std::map<std::string_view, DetectorFactory>& DetectorFactories();

// A constant of this type gives a detector its name.
template <typename Subclass>
struct Registration {
  explicit Registration(std::string_view name) {
    DetectorFactories()[name] = [](JobModel& job) -> std::unique_ptr<Detector> {
      return std::make_unique<Subclass>(job);
    };
  }
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDINGS_DETECTOR_H_
