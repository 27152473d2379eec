#ifndef WATCHDOG_POSTMORTEM_FLIGHT_ALIGNED_DUMPS_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_ALIGNED_DUMPS_H_

#include <cstdint>
#include <deque>
#include <string>
#include <vector>

#include "watchdog/postmortem/flight/roster.h"

namespace rankwatch::flight {

// A group with one backend, over all of its members' dumps.
struct Communicator {
  struct Seat {
    Dump* dump = nullptr;          // Null if it is missing.
    const Group* group = nullptr;  // Null if the dump has no entry of the group.
    // Numbers of collectives: its first in the dump or zero, and the last that it has made.
    uint32_t first = 0, reached = 0;
  };

  uint64_t id;
  std::string name;
  bool on_host;
  bool guessed;  // No dump lists the members, so they are taken to be the ranks with entries.
  std::vector<int> members;
  std::vector<Seat> seats;  // By rank in the group.

  // Where the dumps' numbers of collectives differ between ranks, they are counted anew: all of
  // them if the dumps are whole, and otherwise the pending ones.
  bool renumbered = false, whole = true;
  uint32_t finished_somewhere = 0, made_by_all = 0;
  uint32_t ended_somewhere = 0;  // Well or badly.
};

struct Place {
  Communicator* communicator;
  int rank;
};

// Puts a job's dumps side by side. The entries' numbers and states are rewritten so that they mean
// the same on all ranks: calls with one number go together, and number zero goes with none.
class AlignedDumps {
 public:
  // Lower ids are free for other uses.
  static constexpr uint64_t kFirstId = 2;

  explicit AlignedDumps(Roster& roster);
  AlignedDumps(const AlignedDumps&) = delete;
  AlignedDumps& operator=(const AlignedDumps&) = delete;

  const Roster& roster() const { return roster_; }
  const std::deque<Communicator>& communicators() const { return communicators_; }

  const Place& PlaceOf(const Dump& dump, const Form& form) const {
    return places_[&dump - roster_.dumps.data()][form.group];
  }

  // Whether the transfer's number counts from the start of the job, and not only among those that
  // are pending.
  bool CountedInFull(const Dump& dump, const Form& transfer) const;

  // Finished calls that got number zero.
  uint64_t unpaired() const { return unpaired_; }

 private:
  void FindCommunicators();
  void Number(Dump& dump);
  void Correct(Dump& dump) const;

  Roster& roster_;
  std::deque<Communicator> communicators_;
  std::vector<std::vector<Place>> places_;  // By dump, then by its group.
  uint64_t unpaired_ = 0;
};

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_ALIGNED_DUMPS_H_
