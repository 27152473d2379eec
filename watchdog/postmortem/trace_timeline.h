#ifndef WATCHDOG_POSTMORTEM_TRACE_TIMELINE_H_
#define WATCHDOG_POSTMORTEM_TRACE_TIMELINE_H_

#include <cstdint>
#include <map>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "proto/events.pb.h"
#include "watchdog/analysis/ranks/definitions.h"
#include "watchdog/analysis/ranks/processes.h"
#include "watchdog/postmortem/timeline.h"

namespace rankwatch {

// Draws the calls, steps, waits and exits in traces' batches, on the job's clock.
class TraceTimeline {
 public:
  explicit TraceTimeline(Timeline& timeline) : timeline_(timeline) {}

  void Add(const proto::Batch& batch, double now_ns);

  // Ends the steps and waits that still stand.
  void Finish(double now_ns);

 private:
  struct Span {
    double start_ns;
    std::string track, name;
  };
  struct Seen {
    size_t number;  // Counts from 1, in the order of first sight.
    absl::flat_hash_map<int, Participant> joined;
  };

  void AddCall(const proto::Event& callers, const proto::Call& call, double when);
  void AddWaits(uint64_t process, const proto::Waits& waits, double when);
  void End(uint64_t process, uint64_t id, double when);

  Timeline& timeline_;
  Definitions definitions_;
  Processes processes_;
  absl::flat_hash_map<uint64_t, Seen> communicators_;
  // By process, then by the wait's id or kStep.
  std::map<uint64_t, std::map<uint64_t, Span>> open_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_TRACE_TIMELINE_H_
