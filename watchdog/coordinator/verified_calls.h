#ifndef WATCHDOG_COORDINATOR_VERIFIED_CALLS_H_
#define WATCHDOG_COORDINATOR_VERIFIED_CALLS_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "proto/coordinator.pb.h"

namespace rankwatch {

// How far each communicator is verified, and which agents need to hear of it. Agents are indices.
class VerifiedCalls {
 public:
  using Wire = google::protobuf::Map<uint64_t, uint64_t>;

  // One of the agent's ranks joins or leaves.
  void Join(int agent, uint64_t communicator);
  void Leave(int agent, uint64_t communicator);

  // Replaces what the agent waits for; null stands for every move. Returns whether a call that is
  // listed has been verified.
  bool Await(int agent, const Wire* awaited);

  // Appends the agents that have waited for this.
  void Advance(uint64_t communicator, uint64_t verified, std::vector<int>& due);

  // Adds what the agent has not been told.
  void Tell(int agent, Wire& news);
  void ForgetTold(int agent);

 private:
  static constexpr uint64_t kNone = UINT64_MAX;

  struct Membership {
    int ranks = 0;
    uint64_t told = kNone;
    uint64_t awaited = kNone;
  };
  struct Progress {
    uint64_t verified = 0;
    uint64_t least_awaited = kNone;
    absl::flat_hash_set<int> agents;
  };

  absl::flat_hash_map<int, absl::flat_hash_map<uint64_t, Membership>> memberships_;
  absl::flat_hash_map<uint64_t, Progress> progress_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_VERIFIED_CALLS_H_
