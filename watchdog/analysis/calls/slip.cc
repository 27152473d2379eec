#include "watchdog/analysis/calls/slip.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace rankwatch {
namespace {

constexpr size_t kMaxSlipLength = 256, kMaxAddedCalls = 8;

using Origin = std::pair<uint64_t, uint64_t>;  // A call's site and key.

}  // namespace

std::optional<Slip> FindSlip(const Divergence& divergence, int a, int b) {
  std::vector<Origin> of_a, of_b;
  const size_t kept = divergence.before.size();
  for (size_t back = 0; back <= std::min(kept, kMaxSlipLength); ++back) {
    const Position& position = back == 0 ? *divergence.at : *divergence.before[kept - back];
    const proto::Call *by_a = position.CallOf(a), *by_b = position.CallOf(b);
    if (by_a == nullptr || by_b == nullptr || by_a->site() == 0 || by_b->site() == 0) break;
    of_a.emplace_back(by_a->site(), by_a->key());
    of_b.emplace_back(by_b->site(), by_b->key());
  }
  std::ranges::reverse(of_a);
  std::ranges::reverse(of_b);

  for (size_t first = 0; first + 1 < of_a.size(); ++first) {
    if (of_a[first] == of_b[first]) continue;
    const std::span ours = std::span(of_a).subspan(first), theirs = std::span(of_b).subspan(first);
    for (size_t added = 1; added < std::min(ours.size(), kMaxAddedCalls + 1); ++added) {
      const size_t rest = ours.size() - added;
      const bool by_a = std::ranges::equal(ours.last(rest), theirs.first(rest));
      const bool by_b = std::ranges::equal(theirs.last(rest), ours.first(rest));
      // Both hold for calls that are only swapped.
      if (by_a && by_b) return std::nullopt;
      if (by_a || by_b) return Slip{ours.size() - 1, by_a ? a : b, static_cast<int>(added)};
    }
  }
  return std::nullopt;
}

}  // namespace rankwatch
