#ifndef WATCHDOG_ANALYSIS_RANKS_CONNECTED_PROCESSES_H_
#define WATCHDOG_ANALYSIS_RANKS_CONNECTED_PROCESSES_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"

namespace rankwatch {

// Sorts processes into families: those that communicate, directly or through others. One launch may
// hold several, as a sweep does, and one's error must not touch the others.
class ConnectedProcesses {
 public:
  void Join(uint64_t process, uint64_t communicator, int size);

  // Nobody is in the communicator any more.
  void Forget(uint64_t communicator);

  // Its family is named by one of its members. Zero for a process that has joined no communicator.
  uint64_t FamilyOf(uint64_t process) const;

  // The process and the rest of its family.
  std::vector<uint64_t> MembersWith(uint64_t process) const;

  // Whether some process that this one is to communicate with has yet to join.
  bool Incomplete(uint64_t process) const;

  // Whether the two are of one family, or may come to be.
  bool Together(uint64_t a, uint64_t b) const;

  // Some communicator lacks a member.
  bool forming() const { return forming_ > 0; }

 private:
  struct Family {
    std::vector<uint64_t> members;
    int forming = 0;
  };
  struct Joined {
    uint64_t first;
    int to_come;
  };

  void Unite(uint64_t a, uint64_t b);

  absl::flat_hash_map<uint64_t, uint64_t> family_of_;
  absl::flat_hash_map<uint64_t, Family> families_;
  absl::flat_hash_map<uint64_t, Joined> communicators_;
  int forming_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_RANKS_CONNECTED_PROCESSES_H_
