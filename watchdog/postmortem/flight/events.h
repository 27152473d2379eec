#ifndef WATCHDOG_POSTMORTEM_FLIGHT_EVENTS_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_EVENTS_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "proto/events.pb.h"
#include "watchdog/postmortem/flight/aligned_dumps.h"
#include "watchdog/postmortem/flight/pending.h"

namespace rankwatch::flight {

// Says what a job's dumps hold in the events that an agent would have sent.
class Events {
 public:
  explicit Events(const AlignedDumps& aligned);

  // The ranks, their groups, their calls and their stacks. `round` is about how many calls each
  // rank has made.
  void Play(absl::FunctionRef<void(const proto::Batch&, size_t round)> take) const;

  // As in Pending. Each replaces the waits before it.
  proto::Batch Waits(bool heads_only) const;

  // Brings in the ranks that left no dump, as ranks that have made no call.
  proto::Batch MissingRanks() const;

  proto::Signature SignatureOf(const Dump& dump, const Entry& entry) const;

 private:
  void FindBadExchanges();
  proto::Batch Opening() const;
  proto::Batch Closing() const;
  void AddRound(std::span<const Dump* const> dumps, size_t round, proto::Batch& batch) const;

  const AlignedDumps& aligned_;
  const Pending pending_;
  // All-to-alls whose sizes cannot go together, and whether the ranks differ only in what they
  // expect to receive.
  absl::flat_hash_map<std::pair<uint64_t, uint32_t>, bool> bad_exchanges_;
};

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_EVENTS_H_
