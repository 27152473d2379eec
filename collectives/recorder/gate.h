// The gate: where a rank waits until the collectives that it has waited for are verified.

#ifndef COLLECTIVES_RECORDER_GATE_H_
#define COLLECTIVES_RECORDER_GATE_H_

#include <cstdint>

#include "collectives/recorder/session.h"

namespace rankwatch::recorder {

// How long an agent may show no sign of life before the gate gives up on it.
inline constexpr int64_t kGateTimeoutNs = 10'000'000'000;

// A collective that a gate needs verified.
struct NeededCall {
  MemberId member;
  uint64_t sequence;

  // Also true once the member has left, since nothing more will be heard of it.
  bool Verified(const Session& session) const;
};

// Calls `visit` with each call that the thread's gate still needs.
template <typename Visit>
void ForEachNeededCall(const Session& session, uint32_t thread, Visit visit) {
  const uint32_t slots = session.member_slots_used;
  for (uint32_t slot = 0; slot < slots; ++slot) {
    const Member& member = session.members[slot];
    const NeededCall call = {member.id, member.awaited};
    if (call.member != 0 && member.waiter == thread && !call.Verified(session)) visit(call);
  }
}

// One thread's wait for the agent's verdicts. A late peer does not end it: only an agent that is
// gone, silent or not checking does.
class VerdictWait {
 public:
  VerdictWait(Session& session, int64_t timeout_ns) : session_(session), timeout_ns_(timeout_ns) {}

  // Sleeps for a while, or until the gate's epoch is no longer `epoch`. Returns false if no verdict
  // is to be expected. With `news`, other calls are needed than before.
  bool Sleep(uint32_t epoch, bool news);

 private:
  Session& session_;
  const int64_t timeout_ns_;
  uint32_t beats_ = 0;
  int64_t silent_ns_ = 0;
  uint64_t next_bell_ns_ = 0;
};

// Holds the calling thread at the gate, and returns whether its collectives are verified.
[[gnu::noinline]] bool PassGate(Session& session, int64_t timeout_ns = kGateTimeoutNs);

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_GATE_H_
