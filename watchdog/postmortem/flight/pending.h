#ifndef WATCHDOG_POSTMORTEM_FLIGHT_PENDING_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_PENDING_H_

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/events.pb.h"
#include "watchdog/postmortem/flight/aligned_dumps.h"

namespace rankwatch::flight {

// Works out what each rank waits in from the calls that have not finished.
//
// A dump does not say which stream a call is on. A rank's head is its first pending call after the
// last that finished, with those coalesced with it. Later calls are taken to be behind the head,
// unless they have started. Earlier ones were left pending, and may or may not hold the rank.
class Pending {
 public:
  explicit Pending(const AlignedDumps& aligned);

  proto::Waits WaitsOf(const Dump& dump, bool head_only) const;

  // Whether the transfer is all that each of its two ranks waits in, so that they go together.
  bool FaceEachOther(const Dump& dump, const Entry& transfer) const;

 private:
  enum Role : uint8_t { kHead, kBeside, kBehind };

  struct Call {
    const Entry* entry;
    Role role;
  };
  // Of the ranks on which one call is pending.
  struct Tally {
    int waiting = 0, behind = 0, started = 0, alone = 0;
    mutable std::optional<bool> overtaken;
  };
  using Key = std::tuple<uint64_t, int, int, uint32_t>;  // Communicator, sender, receiver, number.

  static std::vector<Call> CallsOf(const Dump& dump);
  Key KeyOf(const Dump& dump, const Entry& entry) const;
  bool Overtaken(const Dump& dump, const Entry& entry) const;
  proto::AwaitedCall Awaited(const Dump& dump, const Entry& entry) const;

  const AlignedDumps& aligned_;
  absl::flat_hash_map<Key, Tally> tallies_;
};

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_PENDING_H_
