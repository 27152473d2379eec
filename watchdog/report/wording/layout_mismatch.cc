#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

std::string LayoutPhrase(const proto::Side& side) {
  const auto& order = LastCall(side).signature().dim_order();
  if (std::ranges::is_sorted(order)) return "contiguous";
  if (order.size() == 2) return "transposed";
  const bool channels_last = *order.rbegin() == 1 && std::is_sorted(order.begin(), order.end() - 1);
  return channels_last
             ? "channels-last"
             : absl::StrCat("in the order ", absl::StrJoin(order, ", "), " of dimensions");
}

void DescribeLayoutMismatch(Finding& finding) {
  const proto::Side &usual = finding.sides(0), &odd = *finding.sides().rbegin();
  finding.set_summary(absl::StrCat("the tensor of ", RanksPhrase(odd.ranks()), " is ",
                                   LayoutPhrase(odd), " where that of ", RanksPhrase(usual.ranks()),
                                   " is ", LayoutPhrase(usual), AtStep(finding)));
  finding.add_explanation(
      "The call moves memory as it lies, so the elements end up in the wrong places.");
  if (finding.severity() == Finding::WARNING && !finding.after_capture()) {
    finding.add_explanation("A symmetric matrix would take no harm, so this is not proof.");
  }
}

const WordingRegistration kLayoutWording({
    .kinds = {Finding::LAYOUT_MISMATCH},
    .has_facts = [](const Finding& finding) { return !finding.sides().empty(); },
    .describe = DescribeLayoutMismatch,
    .rules = {{"layout_differs",
               {},
               {"give the call a contiguous tensor on every rank, and copy its result back:",
                Code("buffer = tensor.contiguous()"),
                "Then, after the call:", Code("tensor.copy_(buffer)")}}},
});

}  // namespace
}  // namespace rankwatch
