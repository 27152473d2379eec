#ifndef WATCHDOG_COORDINATOR_KINSHIP_H_
#define WATCHDOG_COORDINATOR_KINSHIP_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/events.pb.h"

namespace rankwatch {

// Which of a job's agents have ranks that communicate. The tasks of one Slurm step may be unrelated
// programs, and one's error must not stop the others.
class Kinship {
 public:
  // Returns the agent's index.
  int AddAgent() {
    families_.push_back({static_cast<int>(families_.size())});
    return families_.back().parent;
  }

  void Join(int agent, const proto::Join& join) {
    if (join.communicator() == 0) return;
    const auto [entry, fresh] = forming_.try_emplace(join.communicator(), agent, join.size());
    const int own = Root(agent), first = Root(entry->second.agent);
    if (own != first) {
      families_[own].parent = first;
      families_[first].forming += families_[own].forming;
    }
    families_[first].communicates = true;
    families_[first].forming += fresh;
    if (--entry->second.to_come > 0) return;
    --families_[first].forming;
    forming_.erase(entry);
  }

  // Whether all that `agent`'s ranks communicate with are accounted for, and `other`'s are not
  // among them.
  bool Apart(int agent, int other) {
    const Family& family = families_[Root(agent)];
    return family.communicates && family.forming == 0 && Root(agent) != Root(other);
  }

  // Some communicator lacks a member.
  bool forming() const { return !forming_.empty(); }

 private:
  struct Family {
    int parent;
    int forming = 0;
    bool communicates = false;
  };
  struct Forming {
    int agent, to_come;
  };

  int Root(int agent) {
    while (families_[agent].parent != agent) {
      agent = families_[agent].parent = families_[families_[agent].parent].parent;
    }
    return agent;
  }

  std::vector<Family> families_;
  absl::flat_hash_map<uint64_t, Forming> forming_;  // By communicator.
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_KINSHIP_H_
