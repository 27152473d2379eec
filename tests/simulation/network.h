#ifndef TESTS_SIMULATION_NETWORK_H_
#define TESTS_SIMULATION_NETWORK_H_

#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "tests/simulation/plan.h"
#include "tests/simulation/ranks.h"
#include "watchdog/agent/uplink/backlog.h"
#include "watchdog/coordinator/job.h"

namespace rankwatch::simulation {

// An agent, and its stream to the coordinator. Batches are delayed and sent twice, and the stream
// breaks and is made again. The coordinator may be replaced by one that knows nothing.
class Node final : public Job::Listener {
 public:
  Node(std::vector<int> own, proto::Hello hello, Job& job, Ranks& ranks, Random& random);

  void Run(int now_ms);
  void Send(proto::Verdict verdict) override;

  // Call before the first Run if there is to be a restart.
  void KeepBacklog(size_t history_bytes) { backlog_.emplace(history_bytes); }
  void NoticeRestart(Job& job, int now_ms);

  // Its ranks have ended, and it has had its last verdict.
  bool done() const { return done_; }

  // The latest that it has been sent.
  const proto::Report& report() const { return report_; }

 private:
  void Gather(int now_ms);
  void Deliver(int now_ms);

  const std::vector<int> own_;
  const proto::Hello hello_;
  Job* job_;
  Ranks& ranks_;
  Random& random_;
  const int max_delay_ms_;
  int breaks_at_ms_;
  std::optional<int> mended_at_ms_;
  std::optional<Backlog> backlog_;
  bool restarted_ = false;  // The coordinator has been sent none of the backlog.

  uint64_t batches_ = 0;
  int next_look_ms_ = 0;
  bool closed_ = false;
  bool done_ = false;
  std::deque<std::pair<int, proto::Batch>> in_flight_;  // Each with when it arrives.
  std::deque<proto::Batch> delivered_;                  // The last few.
  std::vector<std::pair<uint64_t, uint64_t>> stack_requests_;
  proto::Report report_;
};

}  // namespace rankwatch::simulation

#endif  // TESTS_SIMULATION_NETWORK_H_
