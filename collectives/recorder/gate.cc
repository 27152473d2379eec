#include "collectives/recorder/gate.h"

#include <algorithm>

#include "collectives/journal/channel.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/thread_state.h"

namespace rankwatch::recorder {
namespace {

using journal::GateState;

// How soon a held rank notices that the agent has died.
constexpr int64_t kBellIntervalNs = 100'000'000;

// A closed gate waits for the agent to stop the job. Only a frozen agent takes this many timeouts.
constexpr int kClosedTimeouts = 30;

// Leaves the marks that are still needed where the agent reads them.
bool AwaitedAreVerified(const Session& session) {
  const uint32_t thread = ThreadState::Get().id();
  const uint32_t slots = session.member_slots_used;
  bool verified = true;
  for (uint32_t slot = 0; slot < slots; ++slot) {
    const Member& member = session.members[slot];
    const MemberId id = member.id;
    const uint64_t awaited = member.awaited;
    if (id == 0 || member.waiter != thread || awaited <= session.journal.Verified(id)) continue;
    session.journal.header().awaited[slot] = awaited;
    verified = false;
  }
  return verified;
}

void Pause(Session& session, int64_t timeout_ns) {
  const uint32_t doublings = std::min(session.gate_timeouts++, uint32_t{16});
  session.gate_paused_until_ns = NowNs() + (6 * timeout_ns << doublings);
  RecordMark(session, kGateTimedOut);
}

bool Hold(Session& session, int64_t timeout_ns) {
  const journal::Header& header = session.journal.header();
  const uint64_t start_ns = NowNs();
  uint64_t next_bell_ns = 0;
  while (true) {
    const uint32_t epoch = header.gate_epoch;
    const GateState state = header.gate_state;
    const bool closed = state == GateState::kClosed;
    if (!closed && AwaitedAreVerified(session)) return true;

    const uint64_t now_ns = NowNs();
    if (state == GateState::kOpen || (!closed && now_ns < session.gate_paused_until_ns)) {
      return false;
    }
    const int64_t left_ns = timeout_ns * (closed ? kClosedTimeouts : 1) - (now_ns - start_ns);
    if (left_ns <= 0) {
      Pause(session, timeout_ns);
      return false;
    }
    if (now_ns >= next_bell_ns) {
      if (!journal::RingBell(session.settings.agent)) {
        session.gate_paused_until_ns = UINT64_MAX;
        SayIfAgentIsGone(session);
        return false;
      }
      next_bell_ns = now_ns + kBellIntervalNs;
    }
    session.journal.WaitForGate(epoch, std::min(left_ns, kBellIntervalNs));
  }
}

}  // namespace

bool PassGate(Session& session, int64_t timeout_ns) {
  if (session.settings.check == Settings::Check::kAsync) return false;
  ThreadState::Get().clock().SetWaiting(true);
  const bool verified = Hold(session, timeout_ns);
  ThreadState::Get().clock().SetWaiting(false);
  return verified;
}

}  // namespace rankwatch::recorder
