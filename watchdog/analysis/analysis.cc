#include "watchdog/analysis/analysis.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "watchdog/analysis/model/rank_places.h"
#include "watchdog/wire/calls.h"

namespace rankwatch {
namespace {

using proto::Event;

constexpr size_t kMaxRun = 60;

// A tick looks at every process, so a large job has fewer.
constexpr absl::Duration kTickInterval = absl::Milliseconds(50);
constexpr absl::Duration kTickIntervalPerProcess = absl::Microseconds(60);

// The waits that are old enough to matter, of the processes that are live and not closed.
WaitGraph LiveWaits(const JobModel& job, absl::Time now) {
  WaitGraph graph(job);
  const absl::Time latest = now - job.policy.youngest_wait();
  for (const auto& [process, life] : job.lives) {
    if (life.closed || !life.live()) continue;
    for (const StandingWait& standing : life.waits) {
      if (standing.since <= latest) graph.Add(process, standing);
    }
    for (const UnmetCall& call : life.unmet) {
      if (!call.followed) graph.Add(process, call.standing);
    }
  }
  return graph;
}

}  // namespace

void Analysis::Add(const proto::Batch& batch, absl::Time now) {
  const absl::Span<const Event* const> events(batch.events().data(), batch.events_size());
  for (size_t i = 0, run = 0, named = 0; i < events.size() && job_.limits.ok(); i += run) {
    const Event& event = *events[i];
    if (!Continues(event)) named = i;
    for (run = 1; event.has_call() && run < kMaxRun && i + run < events.size() &&
                  Continues(*events[i + run]);)
      ++run;
    if (event.has_call()) {
      job_.AddCalls(*events[named], events.subspan(i, run), batch.time_ns(), now);
    } else {
      Add(event, {++job_.counters.ordinal, event.process(), event.time_ns(), batch.time_ns(), now});
    }
    CheckLimits();
  }
  held_gates_.Add(batch, now);
  if (batch.summary()) {
    job_.summarised = true;
    for (const Event& event : batch.events()) {
      if (event.has_join()) job_.history.NoticeGap({event.process(), event.join().local_rank()});
    }
  }
  if (now >= next_tick_) Tick(now);
}

void Analysis::Add(const Event& event, const EventStamp& stamp) {
  if (!job_.Add(event, stamp)) return;
  detectors_.Notice(event, stamp);
  if (job_.TakeClosed()) detectors_.NoticeClosed();
  if (event.has_stacks()) next_tick_ = stamp.now;
  if (event.has_ending() && event.ending().kind() == proto::Ending::TOLD_TO_END) {
    Tick(stamp.now);
    job_.ending = {++job_.counters.ordinal, event.ending().signal()};
  }
}

void Analysis::Tick(absl::Time now) {
  next_tick_ = now + std::max(kTickInterval, kTickIntervalPerProcess * job_.lives.size());
  job_.Tick(now);
  if (job_.TakeClosed()) detectors_.NoticeClosed();
  const WaitGraph graph = job_.ending ? WaitGraph(job_) : LiveWaits(job_, now);
  detectors_.Tick(graph, now);
  if (job_.ending) return;
  for (const uint64_t communicator : held_gates_.Tick(graph, now)) job_.OpenGates(communicator);
}

proto::Report Analysis::Report() const {
  proto::Report report;
  report.set_format(kReportFormat);
  detectors_.AddToReport(report);
  job_.AddTotals(report);
  return report;
}

void Analysis::CheckLimits() {
  const Policy& policy = job_.policy;
  const auto definition_bytes = static_cast<int64_t>(job_.definitions.bytes());
  if (definition_bytes > policy.max_definition_bytes) {
    job_.limits = absl::ResourceExhaustedError(
        absl::StrCat("the job's keys and call sites take more than the limit of ",
                     policy.max_definition_bytes >> 20, " MB"));
  } else if (bytes() - definition_bytes > policy.max_bytes) {
    job_.limits = absl::ResourceExhaustedError(
        absl::StrCat("the job's ranks and unverified calls take more than the limit of ",
                     policy.max_bytes >> 20, " MB"));
  }
}

void Analysis::SetAgents(int heard, int expected) {
  job_.agents = heard;
  job_.agents_expected = std::max(job_.agents_expected, expected);
}

bool Analysis::complete() const {
  return job_.all_in_sight() && processes().ranks_seen() >= std::max(processes().world_size(), 1);
}

absl::Duration Analysis::LongestWait(absl::Time now) const {
  absl::Duration longest;
  for (const auto& [process, life] : job_.lives) {
    for (const StandingWait& standing : life.waits) {
      if (life.live() && Holds(standing.wait))
        longest = std::max(longest, life.Idle(standing, now));
    }
  }
  return longest;
}

proto::RankPlaces Analysis::Locate(absl::Time now, std::optional<absl::Time> stacks_since) {
  return FindRankPlaces(job_, job_.stacks, now, stacks_since);
}

}  // namespace rankwatch
