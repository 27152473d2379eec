#include "watchdog/report/layout/call_diff.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {
namespace {

using proto::ShownCall;

// One equal call is worth more than the two that a side would have had to skip for it.
constexpr int kMatch = 4, kOther = -1;

bool Matches(const DiffRow& row, const ShownCall& call) {
  return absl::c_any_of(row.calls, [&](const ShownCall* other) {
    return other != nullptr && CallPhrase(*other) == CallPhrase(call);
  });
}

// Either list may stop short at no cost, since ranks were stopped at different points.
std::vector<DiffRow> Merge(const std::vector<DiffRow>& rows,
                           const std::vector<const ShownCall*>& calls, int side, int sides) {
  std::vector score(rows.size() + 1, std::vector<int>(calls.size() + 1));
  const auto together = [&](size_t i, size_t j) {
    return score[i + 1][j + 1] + (Matches(rows[i], *calls[j]) ? kMatch : kOther);
  };
  for (size_t i = rows.size(); i-- > 0;) {
    for (size_t j = calls.size(); j-- > 0;) {
      score[i][j] = std::max({together(i, j), score[i + 1][j] + kOther, score[i][j + 1] + kOther});
    }
  }
  std::vector<DiffRow> merged;
  for (size_t i = 0, j = 0; i < rows.size() || j < calls.size();) {
    const bool both_left = i < rows.size() && j < calls.size();
    const bool paired = both_left && score[i][j] == together(i, j);
    const bool row_alone =
        !paired && (both_left ? score[i][j] == score[i + 1][j] + kOther : i < rows.size());
    merged.push_back(paired || row_alone ? rows[i++]
                                         : DiffRow{std::vector<const ShownCall*>(sides)});
    if (!row_alone) merged.back().calls[side] = calls[j++];
  }
  return merged;
}

}  // namespace

std::vector<DiffRow> DiffCalls(const proto::Finding& finding, int sides) {
  std::map<uint64_t, DiffRow> before;
  std::vector<DiffRow> after;
  for (int i = 0; i < sides; ++i) {
    const proto::Side& side = finding.sides(i);
    if (!LastCall(side).has_signature()) continue;
    for (const auto* calls : {&side.earlier_calls(), &side.calls()}) {
      for (const ShownCall& call : *calls) {
        if (&call == &LastCall(side)) continue;
        before[call.sequence()].calls.resize(sides);
        before[call.sequence()].calls[i] = &call;
      }
    }
    std::vector<const ShownCall*> calls = {&LastCall(side)};
    for (const ShownCall& call : side.later_calls()) calls.push_back(&call);
    after = Merge(after, calls, i, sides);
  }
  std::vector<DiffRow> rows;
  rows.reserve(before.size() + after.size());
  for (auto& [sequence, row] : before) rows.push_back(std::move(row));
  if (!after.empty()) after.front().first_divergence = true;
  absl::c_move(after, std::back_inserter(rows));
  return rows;
}

}  // namespace rankwatch
