#include "collectives/recorder/tickets.h"

#include <algorithm>
#include <span>

#include "collectives/journal/futex.h"
#include "collectives/recorder/thread_state.h"
#include "collectives/recorder/vocabulary.h"

namespace rankwatch::recorder {

using journal::GateState;

std::optional<Tickets::Ticket> Tickets::Issue(Session& session, bool update) {
  journal::Header& header = session.journal.header();
  if (session.settings.check == Settings::Check::kAsync || session.agent_gone ||
      header.gate_state != GateState::kChecking) {
    return std::nullopt;
  }
  for (uint32_t index = 0; index < kCount; ++index) {
    Entry& entry = entries_[index];
    State expected = State::kFree;
    if (!entry.state.compare_exchange_strong(expected, State::kBeingFilled)) continue;
    entry.update = update;
    entry.thread = ThreadState::Get().id();
    entry.step = ThreadState::Get().step();
    entry.count = 0;
    ForEachNeededCall(session, entry.thread, [&](const NeededCall& call) {
      if (entry.count++ < kMaxCalls) entry.calls[entry.count - 1] = call;
    });
    if (entry.count == 0 || entry.count > kMaxCalls) {
      entry.state = State::kFree;
      return std::nullopt;
    }
    const Ticket ticket = {index, words_[index] + 1};
    entry.state = State::kIssued;
    journal::AdvanceAndWake(header.gate_epoch);
    return ticket;
  }
  return std::nullopt;
}

void Tickets::Serve(Session& session, int64_t timeout_ns) {
  const journal::Header& header = session.journal.header();
  VerdictWait wait(session, timeout_ns);
  for (bool hopeful = true; true;) {
    const uint32_t epoch = header.gate_epoch;
    bool left = false;
    for (uint32_t index = 0; index < kCount; ++index) {
      const Entry& entry = entries_[index];
      if (entry.state != State::kIssued) continue;
      const bool verified =
          std::all_of(entry.calls, entry.calls + entry.count,
                      [&](const NeededCall& call) { return call.Verified(session); }) &&
          header.gate_state != GateState::kClosed;
      if (verified || !hopeful) {
        Release(session, index, verified);
      } else {
        left = true;
      }
    }
    if (!left) return;
    hopeful = wait.Sleep(epoch, /*news=*/ShowNeededMarks(session));
  }
}

void Tickets::Release(Session& session, uint32_t index, bool verified) {
  Entry& entry = entries_[index];
  if (entry.update) {
    session.journal.Append(journal::Type::kMark,
                           journal::Mark{NowNs(), entry.step, entry.thread, UpdateMark(verified)});
  }
  journal::AdvanceAndWake(words_[index]);
  entry.state = State::kFree;
}

bool Tickets::ShowNeededMarks(Session& session) const {
  bool changed = false;
  for (const Entry& entry : entries_) {
    if (entry.state != State::kIssued) continue;
    for (const NeededCall& call : std::span(entry.calls, entry.count)) {
      std::atomic<uint64_t>& shown = session.journal.header().awaited[journal::SlotOf(call.member)];
      const NeededCall before = {call.member, shown};
      if (!call.Verified(session) &&
          (before.Verified(session) || call.sequence < before.sequence)) {
        shown = call.sequence;
        changed = true;
      }
    }
  }
  return changed;
}

void Tickets::AwaitIssued() const {
  constexpr int64_t kRecheckNs = 10'000'000;
  for (uint32_t index = 0; index < kCount; ++index) {
    const uint32_t before = words_[index];
    while (entries_[index].state == State::kIssued && words_[index] == before) {
      journal::WaitForChange(words_[index], before, kRecheckNs);
    }
  }
}

}  // namespace rankwatch::recorder
