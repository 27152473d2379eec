#ifndef WATCHDOG_ANALYSIS_ANALYSIS_H_
#define WATCHDOG_ANALYSIS_ANALYSIS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "absl/time/time.h"
#include "proto/events.pb.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/findings/detectors.h"
#include "watchdog/analysis/model/held_gates.h"
#include "watchdog/analysis/model/job_model.h"

namespace rankwatch {

inline constexpr int kReportFormat = 1;

// Turns one job's events into findings. It does no I/O and has no clock or thread. Each process's
// events must come in order; those of different processes may interleave in any way. Events that
// make no sense are ignored.
class Analysis {
 public:
  explicit Analysis(Policy policy = {}) : job_(std::move(policy)) {}

  // An empty batch lets time pass.
  void Add(const proto::Batch& batch, absl::Time now);

  // Takes in what the latest events mean, which Add does only now and then.
  void Tick(absl::Time now);

  // How many agents have been heard of, and how many the launcher has started, if that is known.
  void SetAgents(int heard, int expected);

  // Events are reaching the analysis this late, so waits may last as much longer.
  void SetLag(absl::Duration lag) { job_.lag = lag; }

  // An estimate of the job's memory.
  int64_t bytes() const { return job_.bytes(); }

  // Gives up on the job, for a limit that is not the policy's.
  void Refuse(const absl::Status& why) { job_.limits.Update(why); }

  // Which of the policy's limits the job has passed. No event is taken in after that.
  const absl::Status& limits() const { return job_.limits; }

  // The processes whose stacks are wanted since the last call, each with its request's number.
  std::map<uint64_t, uint64_t> TakeStackRequests() { return job_.stacks.TakeRequests(); }

  // For each communicator that has moved on since the last call, how far its calls are verified.
  absl::flat_hash_map<uint64_t, uint64_t> TakeVerified() { return job_.TakeVerified(); }

  // Grows whenever the findings change.
  uint64_t revision() const { return job_.counters.revision; }

  uint64_t operations_checked() const { return job_.operations_checked(); }
  uint64_t records_dropped() const { return job_.records_dropped(); }
  const Processes& processes() const { return job_.processes; }
  const ConnectedProcesses& connected() const { return job_.connected; }

  // Every rank and every agent that is known of has been seen.
  bool complete() const;

  // Of the live processes' waits that are known to hold a thread or a stream.
  absl::Duration LongestWait(absl::Time now) const;

  // With `stacks_since`, it asks for stacks, and shows those that are as fresh.
  proto::RankPlaces Locate(absl::Time now, std::optional<absl::Time> stacks_since);

  // The facts. Their wording is added by watchdog/report.
  proto::Report Report() const;

 private:
  void Add(const proto::Event& event, const EventStamp& stamp);
  void CheckLimits();

  JobModel job_;
  Detectors detectors_{job_};
  HeldGates held_gates_{job_};
  absl::Time next_tick_ = absl::InfinitePast();
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_ANALYSIS_H_
