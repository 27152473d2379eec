#include "watchdog/report/wording/repairable.h"

#include <algorithm>
#include <functional>

#include "absl/algorithm/container.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::Side;

// The keys that two sides share are in one order.
bool FitOneOrder(const Side& a, const Side& b) {
  auto next = b.keys().begin();
  for (const std::string& key : a.keys()) {
    const auto found = absl::c_find(b.keys(), key);
    if (found == b.keys().end()) continue;
    if (found < next) return false;
    next = found;
  }
  return true;
}

// A side that lacks the last keys has gone on to some other call.
bool InLoopOfSums(const Finding& finding, const Side& side) {
  const proto::Reduction reduction = LastCall(side).signature().reduction();
  const bool sums = reduction == proto::SUM || reduction == proto::AVG;
  return !side.keys().empty() &&
         absl::c_none_of(side.calls(), std::mem_fn(&proto::ShownCall::keys_remembered)) &&
         (sums || !side.missing_keys().empty()) &&
         absl::c_all_of(finding.sides(),
                        [&](const Side& other) { return FitOneOrder(side, other); });
}

}  // namespace

bool ZerosWouldMendKeys(const Finding& finding) {
  // Lists of one length may name the same values differently.
  const auto other_length = [&](const Side& side) {
    return side.keys_size() != finding.sides(0).keys_size();
  };
  return absl::c_any_of(finding.sides(), other_length) &&
         absl::c_all_of(finding.sides(),
                        [&](const Side& side) { return InLoopOfSums(finding, side); });
}

bool ZerosWouldMendGradients(const Finding& finding) {
  return !finding.sides().empty() && LastCall(finding.sides(0)).key().starts_with("DDP gradient");
}

}  // namespace rankwatch
