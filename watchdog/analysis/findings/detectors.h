#ifndef WATCHDOG_ANALYSIS_FINDINGS_DETECTORS_H_
#define WATCHDOG_ANALYSIS_FINDINGS_DETECTORS_H_

#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"

namespace rankwatch {

// Runs all of one job's detectors, and puts their findings together.
class Detectors {
 public:
  explicit Detectors(JobModel& job);

  void Notice(const proto::Event& event, const EventStamp& stamp);
  void NoticeClosed();
  void Tick(const WaitGraph& graph, absl::Time now);
  void AddToReport(proto::Report& report) const;

 private:
  const JobModel& job_;
  std::vector<std::unique_ptr<Detector>> all_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_FINDINGS_DETECTORS_H_
