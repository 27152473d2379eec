#include "collectives/recorder/gate.h"

#include <algorithm>
#include <utility>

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

bool Hold(Session& session, int64_t timeout_ns) {
  journal::Header& header = session.journal.header();
  for (VerdictWait wait(session, timeout_ns); true;) {
    const uint32_t epoch = header.gate_epoch;
    bool verified = true;
    ForEachNeededCall(session, ThreadState::Get().id(), [&](const NeededCall& call) {
      header.awaited[journal::SlotOf(call.member)] = call.sequence;
      verified = false;
    });
    // The agent closes the gate before it verifies any call that came with the proof.
    if (verified && header.gate_state != GateState::kClosed) return true;
    if (!wait.Sleep(epoch, /*news=*/false)) return false;
  }
}

}  // namespace

bool NeededCall::Verified(const Session& session) const {
  return session.members[journal::SlotOf(member)].id != member ||
         sequence <= session.journal.Verified(member);
}

bool VerdictWait::Sleep(uint32_t epoch, bool news) {
  const journal::Header& header = session_.journal.header();
  const GateState state = header.gate_state;
  const uint32_t beats = header.agent_beats;
  if (state == GateState::kOpen || session_.agent_gone ||
      session_.given_up_at == uint64_t{beats} + 1) {
    return false;
  }
  if (std::exchange(beats_, beats) != beats) silent_ns_ = 0;
  if (silent_ns_ >= timeout_ns_ * (state == GateState::kClosed ? kClosedTimeouts : 1)) {
    session_.given_up_at = uint64_t{beats} + 1;
    RecordMark(session_, kGateTimedOut);
    return false;
  }
  const uint64_t start_ns = NowNs();
  if (news || start_ns >= next_bell_ns_) {
    if (!journal::RingBell(session_.settings.agent)) {
      session_.agent_gone = true;
      SayIfAgentIsGone(session_);
      return false;
    }
    next_bell_ns_ = start_ns + kBellIntervalNs;
  }
  const int64_t slice_ns = std::min(timeout_ns_, kBellIntervalNs);
  session_.journal.WaitForGate(epoch, slice_ns);
  // A job that was suspended as a whole has not been kept waiting by its agent.
  silent_ns_ += std::min<int64_t>(NowNs() - start_ns, slice_ns);
  return true;
}

bool PassGate(Session& session, int64_t timeout_ns) {
  if (session.settings.check == Settings::Check::kAsync) return false;
  ThreadState::Get().clock().SetWaiting(true);
  const bool verified = Hold(session, timeout_ns);
  ThreadState::Get().clock().SetWaiting(false);
  return verified;
}

}  // namespace rankwatch::recorder
