#ifndef WATCHDOG_AGENT_UPLINK_BATCH_SENDER_H_
#define WATCHDOG_AGENT_UPLINK_BATCH_SENDER_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/agent/uplink/uplink.h"
#include "watchdog/trace/writer.h"

namespace rankwatch {

// Makes numbered batches of an agent's events, for the coordinator and for the trace.
class BatchSender {
 public:
  using Awaited = std::map<uint64_t, uint64_t>;

  // `trace` is null if there is no room for one.
  BatchSender(proto::Hello hello, Uplink& uplink, trace::Writer* trace);

  proto::Event& Queue() { return unsent_.emplace_back(); }

  // Queues the events, and sends them if it is this agent's turn or a gate waits for them. With
  // nothing to send, a turn comes after `heartbeat`.
  void Offer(std::vector<proto::Event> events, Awaited awaited, absl::Duration heartbeat,
             absl::Time now);

  // Sends at least one batch, with all that is queued.
  void Flush(absl::Time now, bool last = false);

  // `has_error` keeps the trace from dropping its oldest segment.
  void Take(const proto::Verdict& verdict, bool has_error, absl::Time now);

  // For every batch from now on.
  void set_saved_for(uint64_t revision) { saved_for_ = revision; }

  bool has_unsent() const { return !unsent_.empty(); }
  bool gate_waits() const { return !awaited_.empty(); }
  absl::Time last_sent() const { return last_sent_; }

 private:
  void StoreHello();
  void Store(proto::AgentMessage& message);

  proto::Hello hello_;
  Uplink& uplink_;
  trace::Writer* const trace_;
  std::vector<proto::Event> unsent_;
  Awaited awaited_;  // As of the last batch.
  uint64_t batches_ = 0, batches_stored_ = 0;
  uint64_t saved_for_ = 0;
  absl::Time last_stored_ = absl::InfinitePast();
  absl::Time last_sent_ = absl::InfinitePast();
  absl::Time next_turn_ = absl::InfinitePast();
  std::optional<uint64_t> job_time_offset_ns_;  // From the agent's clock.
  uint32_t agents_running_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_UPLINK_BATCH_SENDER_H_
