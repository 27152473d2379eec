#ifndef WATCHDOG_ANALYSIS_CALLS_GROUP_CLAIMS_H_
#define WATCHDOG_ANALYSIS_CALLS_GROUP_CLAIMS_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/ranks/event_stamp.h"
#include "watchdog/analysis/ranks/processes.h"

namespace rankwatch {

// What ranks have said one communicator or group is, and whether they agree.
class GroupClaims {
 public:
  struct Claim {
    int size;
    std::vector<int> members;  // Empty unless the ranks listed them.
    auto operator<=>(const Claim&) const = default;
  };
  struct Claimants {
    absl::btree_multimap<int, Participant> by_rank;
    uint64_t site = 0;
    bool connecting = false;  // One of them is a member, and depends on the others.
  };

  // Both return whether the finding changed.
  bool Add(Participant who, const proto::Join& join, const EventStamp& stamp);
  bool Add(Participant who, const proto::Group& group, const EventStamp& stamp);

  // The rank may be claimed again, as after a failed attempt to connect.
  void Withdraw(int rank);

  // Returns whether the finding has just become settled.
  bool Settle(absl::Time now);

  const std::optional<EventStamp>& proof() const { return proof_; }

  // Every rank has listed the same members, so no mismatch can follow.
  bool unanimous() const { return claims_.size() == 1 && claimants_ >= expected_; }

  bool settled() const { return settled_; }
  const absl::btree_map<Claim, Claimants>& claims() const { return claims_; }

 private:
  bool Prove(bool contradicted, const EventStamp& stamp);

  absl::btree_map<Claim, Claimants> claims_;
  int claimants_ = 0;
  int expected_ = 0;
  std::optional<EventStamp> proof_;
  bool settled_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_GROUP_CLAIMS_H_
