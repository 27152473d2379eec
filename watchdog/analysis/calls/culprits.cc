#include "watchdog/analysis/calls/culprits.h"

#include <algorithm>
#include <tuple>

#include "watchdog/analysis/calls/signature.h"

namespace rankwatch {
namespace {

bool Alike(const proto::Call* a, const proto::Call* b) {
  return a != nullptr && b != nullptr && a->key() == b->key() &&
         (a->key() != 0 || a->keys() == b->keys()) && !Difference(a->signature(), b->signature());
}

bool Repeats(const proto::Call* a, const proto::Call* b) {
  return Alike(a, b) && a->site() == b->site();
}

bool OpensStep(const proto::Call* previous, const proto::Call& call) {
  return previous == nullptr || previous->step() != call.step();
}

// How well `call` continues a rank's earlier calls: zero if the rank never made it, and otherwise
// higher with the longest run of calls that led to it then and have led here now. Among equal runs
// it counts whether the call opened a step both times.
size_t Familiarity(const proto::Call& call, int rank, const Positions& history) {
  std::vector<const proto::Call*> calls;
  for (const auto& position : history) calls.push_back(position->CallOf(rank));
  size_t best = 0;
  for (size_t then = 0; then < calls.size(); ++then) {
    if (!Repeats(calls[then], &call)) continue;
    size_t run = 0;
    while (run < std::min(then, kMaxContext) &&
           Repeats(calls[then - 1 - run], calls[calls.size() - 1 - run])) {
      ++run;
    }
    // A job with no steps seems to open one only with its first call, so that call fits any place.
    const bool same_place =
        then == 0 || OpensStep(calls[then - 1], *calls[then]) == OpensStep(calls.back(), call);
    best = std::max(best, 1 + 2 * run + same_place);
  }
  return best;
}

// Whether the rank has made such a call before, from any line.
bool EverMade(const proto::Call& call, int rank, const Positions& history) {
  return std::ranges::any_of(
      history, [&](const auto& position) { return Alike(position->CallOf(rank), &call); });
}

}  // namespace

proto::Finding::Basis ChooseReference(std::vector<Side>& sides, const Positions& history) {
  std::ranges::sort(sides, {}, [](const Side& side) {
    return std::tuple(-std::ssize(side.ranks), side.ranks.front());
  });
  const size_t most = sides.front().ranks.size();
  if (sides.size() > 1 && sides[1].ranks.size() < most) return proto::Finding::MAJORITY;

  std::vector<std::tuple<size_t, bool>> scores;
  for (const Side& side : sides) {
    if (side.ranks.size() < most) break;
    scores.emplace_back(Familiarity(*side.call, side.ranks.front(), history),
                        EverMade(*side.call, side.ranks.front(), history));
  }
  const auto best = std::ranges::max_element(scores);
  if (sides.size() == 1 || std::ranges::count(scores, *best) > 1) {
    return proto::Finding::ALL_INVOLVED;
  }
  const auto reference = sides.begin() + (best - scores.begin());
  std::rotate(sides.begin(), reference, reference + 1);
  return proto::Finding::EARLIER_ORDER;
}

}  // namespace rankwatch
