#ifndef WATCHDOG_AGENT_UPLINK_BACKLOG_H_
#define WATCHDOG_AGENT_UPLINK_BACKLOG_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/coordinator.pb.h"
#include "watchdog/trace/summary.h"

namespace rankwatch {

using SharedMessage = std::shared_ptr<const proto::AgentMessage>;

// An agent's batches that a coordinator may yet need, even one that has lost all it knew: those
// that are not verified, a few before them, and a summary of the rest.
class Backlog {
 public:
  // Some verified batches are kept, since a tie between ranks is broken by their earlier calls.
  // Past `max_bytes`, the oldest batches are summarised though they are not verified.
  explicit Backlog(size_t history_bytes = size_t{256} << 10, size_t max_bytes = size_t{8} << 20)
      : history_bytes_(history_bytes), max_bytes_(max_bytes) {}

  void Add(SharedMessage batch);
  void Take(const proto::Verdict& verdict);

  // What to send next to a coordinator that has the batches up to number `known`.
  std::vector<SharedMessage> After(uint64_t known) const;

  // Whether calls were summarised that no coordinator had been sent.
  bool overflowed() const { return overflowed_; }

 private:
  static constexpr size_t kMaxSummaryBytes = size_t{24} << 20;

  struct Kept {
    SharedMessage message;
    size_t bytes;
    size_t exits = 0;
    absl::flat_hash_map<uint64_t, uint64_t> last_calls;  // By communicator.
  };
  struct Progress {
    int ranks = 0;
    uint64_t verified = 0;
  };

  bool Verified(const Kept& kept) const;
  void Trim();

  const size_t history_bytes_, max_bytes_;
  trace::Summary summary_{kMaxSummaryBytes};
  std::deque<Kept> kept_;
  size_t bytes_ = 0, exits_ = 0;
  uint64_t answered_ = 0, most_answered_ = 0;         // By this coordinator, and by any.
  absl::flat_hash_map<uint64_t, Progress> progress_;  // Of the communicators that some rank is in.
  bool overflowed_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_UPLINK_BACKLOG_H_
