#include "watchdog/analysis/ranks/call_history.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "absl/hash/hash.h"
#include "watchdog/analysis/calls/signature.h"

namespace rankwatch {
namespace {

// A rank may get this many calls past the one by which it strayed.
constexpr size_t kMaxLookBack = 32;

uint32_t Which(uint64_t communicator, proto::Operation operation, int peer, uint64_t sequence) {
  return absl::HashOf(communicator, operation, IsTransfer(operation) ? peer : 0, sequence);
}

}  // namespace

void CallHistory::Add(absl::Span<const proto::Event* const> calls,
                      absl::Span<const Participant> callers, absl::Span<const int> ranks) {
  absl::InlinedVector<Entry, 64> added;
  const int64_t first_step = calls.front()->call().step();
  int64_t step = first_step;
  for (const proto::Event* event : calls) {
    const proto::Call& call = event->call();
    const proto::Signature& signature = call.signature();
    const auto what = static_cast<uint32_t>(absl::HashOf(
        call.communicator(), signature.operation(), signature.peer(), call.key(), call.site()));
    if (std::exchange(step, call.step()) != call.step()) added.push_back({});
    added.push_back({what | 1, Which(call.communicator(), signature.operation(), signature.peer(),
                                     call.sequence())});
  }
  const proto::Call& last = calls.back()->call();
  for (size_t i = 0; i < callers.size(); ++i) {
    History& history = histories_[callers[i]];
    std::vector<Entry>& entries = history.entries;
    if (entries.size() > kKept && entries.size() + added.size() >= kRoom) {
      entries.erase(entries.begin(), entries.end() - kKept);
    }
    // Doubling from any size would take up to twice the room, for each of a large job's ranks.
    if (entries.size() + added.size() >= kRoom / 2) entries.reserve(kRoom);
    if (!std::exchange(history.after_gap, false) && history.step != first_step)
      entries.push_back({});
    entries.insert(entries.end(), added.begin(), added.end());
    history.step = step;
    history.last = {last.communicator(),          last.sequence(),
                    last.signature().operation(), ranks[i],
                    last.signature().peer(),      last.signature().tag()};
  }
}

CallHistory::LastCall CallHistory::last_call(Participant who) const {
  const auto history = histories_.find(who);
  return history == histories_.end() ? LastCall() : history->second.last;
}

// Whether the calls before `at` have come before, from the start of a step or as a whole turn of a
// loop, and were then followed by something else.
bool CallHistory::Strayed(const History& history, size_t at) {
  const std::vector<Entry>& entries = history.entries;
  size_t longest = 0;
  bool telling = false, expected = false;
  for (size_t then = 1; then < at; ++then) {
    size_t run = 0;
    bool from_step = false;
    while (run < std::min(then, kMaxContext) && !from_step &&
           entries[then - 1 - run].what == entries[at - 1 - run].what) {
      from_step = entries[at - 1 - run++].what == 0;
    }
    if (run < longest) continue;
    if (run > longest) telling = expected = false;
    longest = run;
    telling |= from_step || run == kMaxContext || (history.step < 0 && run >= at - then);
    expected |= entries[then].what == entries[at].what;
  }
  return telling && !expected;
}

std::set<Participant> CallHistory::Strays(
    const std::map<Participant, const proto::AwaitedCall*>& stuck) const {
  std::set<Participant> strays;
  for (const auto& [who, call] : stuck) {
    const auto history = histories_.find(who);
    if (history == histories_.end()) continue;
    const std::vector<Entry>& entries = history->second.entries;
    const uint32_t which =
        Which(call->communicator(), call->operation(), call->peer(), call->sequence());
    const size_t at = std::ranges::find(entries, which, &Entry::which) - entries.begin();
    for (size_t back = 0; at < entries.size() && back <= std::min(at, kMaxLookBack); ++back) {
      if (Strayed(history->second, at - back)) {
        strays.insert(who);
        break;
      }
      // The start of a step is judged too, since the step before it may have ended early.
      if (entries[at - back].what == 0) break;
    }
  }
  return strays.size() < stuck.size() ? strays : std::set<Participant>();
}

}  // namespace rankwatch
