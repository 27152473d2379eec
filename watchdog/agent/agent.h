#ifndef WATCHDOG_AGENT_AGENT_H_
#define WATCHDOG_AGENT_AGENT_H_

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "proto/coordinator.pb.h"
#include "watchdog/agent/command.h"
#include "watchdog/agent/journals.h"
#include "watchdog/agent/link.h"
#include "watchdog/agent/stack_taker.h"
#include "watchdog/trace/writer.h"

namespace rankwatch {

// Watches one attempt of a started command: carries its ranks' records to the coordinator and to
// the trace, moves their gates, and stops them on an error. It runs on the calling thread.
class Agent {
 public:
  class Observer {
   public:
    virtual ~Observer() = default;
    // The ranks have all been seen, or as many as are likely to be.
    virtual void Watching(int ranks_seen, int world_size) = 0;
    // Findings that do not stop the job. Called again when they change.
    virtual void Found(const proto::Report& report) = 0;
    virtual void Trouble(const std::string& message) = 0;
  };

  struct Options {
    std::string job;
    std::set<proto::Finding::Kind> stop_on;
    std::set<proto::Finding::Kind> escalated;  // Warnings that are to be errors.
    absl::Duration stall_after;
    absl::Duration timeout;  // Zero for none.
    absl::Duration grace;
    std::string py_spy;
  };

  // `trace` is null if there is no room for one.
  Agent(Options options, Command& command, Journals& journals, Link& link, trace::Writer* trace,
        Observer& observer);

  // Returns when the command has ended, or its ranks have been stopped or restarted.
  proto::Report Run();

 private:
  void Greet();
  void Turn();
  void Send(proto::AgentMessage message);
  void SendEvents(std::vector<proto::Event> events, bool last = false);
  void SendEnding(proto::Ending::Kind kind, int signal);
  void Forward(absl::Time now);
  void TakeVerdicts(absl::Time now);
  void TakeReport(proto::Report report);
  void MoveGates(absl::Time now);
  void AnnounceRanks();
  void ResolveSites();
  void Stop();
  void EndAll();
  void Finish();

  // The first finding that is to stop the job, if there is one.
  const proto::Finding* Fatal() const;

  const Options options_;
  Command& command_;
  Journals& journals_;
  Link& link_;
  trace::Writer* const trace_;
  Observer& observer_;
  StackTaker stack_taker_;

  uint64_t batches_ = 0;
  std::deque<std::pair<uint64_t, absl::Time>> unanswered_;  // Batches, and when they were sent.
  absl::Time last_sent_ = absl::InfinitePast();
  absl::Time last_event_ = absl::InfinitePast();
  std::optional<uint64_t> job_time_offset_ns_;  // From the monotonic clock.
  absl::Time announce_at_ = absl::InfiniteFuture();
  absl::Time stop_at_ = absl::InfiniteFuture();

  proto::Report report_;
  std::map<uint64_t, double> detection_ms_;  // By the time of the call that completed the proof.
  std::vector<std::string> unchecked_, ras_;
  bool announced_ = false;
  bool untold_findings_ = false;
  bool have_last_verdict_ = false;
  bool link_lost_ = false;
  bool lagged_ = false;
  bool stopped_ = false;
  bool told_to_end_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_AGENT_H_
