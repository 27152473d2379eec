#ifndef WATCHDOG_COORDINATOR_MARKS_H_
#define WATCHDOG_COORDINATOR_MARKS_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "proto/coordinator.pb.h"

namespace rankwatch {

// How far each communicator is verified, and which agents need to hear of it. Agents are indices.
class Marks {
 public:
  using Wire = google::protobuf::Map<uint64_t, uint64_t>;

  // One of the agent's ranks joins or leaves.
  void Join(int agent, uint64_t communicator);
  void Leave(int agent, uint64_t communicator);

  // Replaces what the agent waits for; null stands for every move. Returns whether a mark that is
  // listed has been reached.
  bool Await(int agent, const Wire* awaited);

  // Appends the agents that have waited for this.
  void Advance(uint64_t communicator, uint64_t verified, std::vector<int>& due);

  // Adds the marks that the agent has not been told.
  void Tell(int agent, Wire& marks);
  void ForgetTold(int agent);

 private:
  static constexpr uint64_t kNone = UINT64_MAX;

  struct Membership {
    int ranks = 0;
    uint64_t told = kNone;
    uint64_t awaited = kNone;
  };
  struct Mark {
    uint64_t verified = 0;
    uint64_t least_awaited = kNone;
    absl::flat_hash_set<int> agents;
  };

  absl::flat_hash_map<int, absl::flat_hash_map<uint64_t, Membership>> memberships_;
  absl::flat_hash_map<uint64_t, Mark> marks_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_MARKS_H_
