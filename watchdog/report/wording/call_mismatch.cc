#include <algorithm>
#include <string>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::Side;

// What a side does, as far as it bears on the kind: "rank 1 reduces with max".
std::string Does(Finding::Kind kind, const Side& side, bool name_operation) {
  const proto::Signature& call = LastCall(side).signature();
  const auto does = [&](std::string_view one, std::string_view many, const auto&... rest) {
    return absl::StrCat(RanksDo(side.ranks(), one, many), " ", rest...);
  };
  const std::string operation = NameOf(call.operation());
  if (call.operation() == proto::UNSENT_GRADIENTS) {
    return does("leaves", "leave", "gradients unsent");
  }
  if (kind == Finding::OP_MISMATCH) {
    const std::string& key = LastCall(side).key();
    return does("calls", "call", operation, key.empty() ? "" : " for ", key);
  }
  if (kind == Finding::REDUCE_OP_MISMATCH) {
    return does("reduces", "reduce", "with ", NameOf(call.reduction()));
  }
  if (kind == Finding::ROOT_MISMATCH) {
    return does("names", "name", "rank ", call.peer(),
                name_operation ? " as the root of " + operation : "");
  }
  const std::string data =
      kind == Finding::DTYPE_MISMATCH ? NameOf(call.data_type()) : Count(call.count(), "element");
  if (call.operation() == proto::SEND) return does("sends", "send", data);
  if (call.operation() == proto::RECV) return does("expects", "expect", data);
  return does("passes", "pass", data, name_operation ? " to " + operation : "");
}

std::string BlockPhrase(const proto::Block& block) {
  return absl::StrCat("rank ", block.receiver(), " expects ", Count(block.expected(), "element"),
                      " from rank ", block.sender(), ", which sends ", block.sent());
}

void DescribeCallMismatch(Finding& finding) {
  if (!finding.blocks().empty()) {
    finding.set_summary(absl::StrCat(BlockPhrase(finding.blocks(0)), AtStep(finding)));
    for (int i = 1; i < finding.blocks_size(); ++i) {
      finding.add_explanation(Capitalised(BlockPhrase(finding.blocks(i))) + ".");
    }
    return;
  }
  const Side& odd = finding.sides(std::min(1, finding.sides_size() - 1));
  finding.set_summary(absl::StrCat(Does(finding.kind(), odd, /*name_operation=*/true), " where ",
                                   Does(finding.kind(), finding.sides(0), /*name_operation=*/false),
                                   AtStep(finding)));
}

bool TotalsDiffer(const Finding& finding) {
  return finding.kind() == Finding::SIZE_MISMATCH &&
         LastCall(finding.sides(0)).signature().operation() == proto::ALL_TO_ALL;
}

void DescribeCallMismatchInDumps(Finding& finding) {
  DescribeCallMismatch(finding);
  if (!TotalsDiffer(finding)) return;
  finding.add_explanation(
      "Dumps hold only each rank's totals, so with uneven splits any rank may be the wrong one.");
}

// Calls from two lines that differ in their data are not one call with a wrong argument.
bool OutOfStep(const Finding& finding) {
  const bool in_data =
      finding.kind() == Finding::SIZE_MISMATCH || finding.kind() == Finding::DTYPE_MISMATCH;
  const auto elsewhere = [&](const Side& side) {
    return LastCall(side).site().id() != LastCall(finding.sides(0)).site().id();
  };
  return finding.kind() == Finding::OP_MISMATCH ||
         (in_data && absl::c_any_of(finding.sides(), elsewhere));
}

Rules PairRules() {
  return {
      {"splits_differ",
       {[](const Finding& finding) { return !finding.blocks().empty(); }},
       {"what a rank expects from a peer must be what that peer sends it. Exchange the sizes\n"
        "first, with an all-to-all of the counts."}},
      {"receive_differs",
       {Calls(proto::SEND)},
       {"a receive must have the size and type of its send. Send the size first if it varies."}},
  };
}

Rules ArgumentRules() {
  return {
      {"size_differs",
       {OfKind(Finding::SIZE_MISMATCH)},
       {"pass the same number of elements on every rank. If it depends on the data, reduce the\n"
        "sizes with max first, and pad to that."}},
      {"type_differs",
       {OfKind(Finding::DTYPE_MISMATCH)},
       {"convert the value to one type on every rank before the call. A default, such as the\n"
        "zero for an empty batch, often has another type than a computed value."}},
      {"reduction_differs",
       {OfKind(Finding::REDUCE_OP_MISMATCH)},
       {"pass the same reduction on every rank."}},
      {"root_differs",
       {OfKind(Finding::ROOT_MISMATCH)},
       {"pass the same root on every rank. It names the rank that has or gets the data, which is\n"
        "not each caller's own rank."}},
  };
}

const WordingRegistration kCallWording({
    .kinds = {Finding::OP_MISMATCH, Finding::DTYPE_MISMATCH, Finding::SIZE_MISMATCH,
              Finding::REDUCE_OP_MISMATCH, Finding::ROOT_MISMATCH},
    .has_facts = [](const Finding& finding) { return !finding.sides().empty(); },
    .describe = DescribeCallMismatch,
    .rules = PairRules() + When(OutOfStep, OutOfStepRules()) + ArgumentRules(),
    .describe_dumps = DescribeCallMismatchInDumps,
    .dump_rules = {{"totals_differ_in_dumps",
                    {TotalsDiffer},
                    {"what a rank expects from a peer must be what that peer sends it."}}},
});

}  // namespace
}  // namespace rankwatch
