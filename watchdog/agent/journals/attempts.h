#ifndef WATCHDOG_AGENT_JOURNALS_ATTEMPTS_H_
#define WATCHDOG_AGENT_JOURNALS_ATTEMPTS_H_

#include <sys/types.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <utility>

#include "collectives/journal/format.h"

namespace rankwatch {

// Tells an elastic launcher's restarts from its processes. torchrun counts a restart only on a node
// whose own rank has failed, so the count here is the agent's, and is the same on every node.
class Attempts {
 public:
  explicit Attempts(uint32_t first) : number_(first) {}

  // Whether a new process, a child of `parent`, is of the next attempt.
  bool StartsNext(const journal::Header& header, pid_t parent) const {
    // An agent that a launcher started sees one attempt, whatever its number.
    return seen_any_ &&
           (header.attempt > restarts_ ||
            (header.max_restarts > 0 && failed_.contains({parent, header.launcher_rank})));
  }

  // A process of this attempt.
  void Add(const journal::Header& header) {
    seen_any_ = true;
    restarts_ = std::max(restarts_, header.attempt);
  }
  void NoticeFailure(const journal::Header& header, pid_t parent) {
    if (header.max_restarts > 0) failed_.emplace(parent, header.launcher_rank);
  }

  void StartNext() {
    ++number_;
    failed_.clear();
  }

  uint32_t number() const { return number_; }

 private:
  uint32_t number_;
  uint32_t restarts_ = 0;  // As the launcher counts them.
  bool seen_any_ = false;
  std::set<std::pair<pid_t, int>> failed_;  // Launchers, and ranks of theirs that ended badly.
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_JOURNALS_ATTEMPTS_H_
