#ifndef COLLECTIVES_RECORDER_TICKETS_H_
#define COLLECTIVES_RECORDER_TICKETS_H_

#include <atomic>
#include <cstdint>
#include <optional>

#include "collectives/recorder/gate.h"

namespace rankwatch::recorder {

// Lets something other than a thread wait at the gate: a GPU, which can only watch a word of
// memory. Each ticket has a word of its own, so one that is kept waiting holds up no other.
class Tickets {
 public:
  static constexpr uint32_t kCount = 256;
  static constexpr uint32_t kMaxCalls = 16;

  // The holder may go on once word `index` has reached `value`.
  struct Ticket {
    uint32_t index;
    uint32_t value;
  };

  // The words are at the start of this object.
  const std::atomic<uint32_t>& word(uint32_t index) const { return words_[index]; }

  // Takes over the calling thread's wait at the gate. With `update`, the end of the wait is marked
  // as an update's. Returns nothing if the thread should pass the gate itself: it need not wait,
  // the job is being stopped, or there is no room.
  std::optional<Ticket> Issue(Session& session, bool update);

  // Advances each ticket's word when its calls are verified or the gate gives up. Returns when none
  // is left. One thread calls it, again whenever the gate's epoch has moved.
  void Serve(Session& session, int64_t timeout_ns = kGateTimeoutNs);

  // Returns when the tickets that have been issued so far have been served.
  void AwaitIssued() const;

 private:
  enum class State { kFree, kBeingFilled, kIssued };

  struct Entry {
    std::atomic<State> state;
    bool update;
    uint32_t thread;
    int64_t step;
    uint32_t count;
    NeededCall calls[kMaxCalls];
  };

  void Release(Session& session, uint32_t index, bool verified);

  // Shows the agent each member's first call that is needed. Returns whether any has changed.
  bool ShowNeededMarks(Session& session) const;

  std::atomic<uint32_t> words_[kCount];
  Entry entries_[kCount];
};

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_TICKETS_H_
