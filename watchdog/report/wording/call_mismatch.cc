#include <algorithm>
#include <string>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/notes.h"
#include "watchdog/report/wording/paths.h"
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

void DescribeSlip(Finding& finding) {
  const bool culprit_adds = !absl::c_equal(finding.slip().ranks(), finding.sides(0).ranks());
  const std::string calls =
      finding.slip().calls() == 1 ? "a call" : Count(finding.slip().calls(), "call");
  const auto &usual = finding.sides(0).ranks(), &odd = finding.sides(1).ranks();
  finding.set_summary(absl::StrCat(
      culprit_adds ? RanksDo(odd, "makes ", "make ") : RanksDo(odd, "skips ", "skip "), calls,
      " that ",
      culprit_adds ? RanksDo(usual, "does not", "do not") : RanksDo(usual, "makes", "make"),
      AtStep(finding)));
}

void DescribeCallMismatch(Finding& finding) {
  if (finding.has_slip() && finding.sides_size() == 2) return DescribeSlip(finding);
  for (const Side& side : finding.sides()) {
    if (side.missing_keys().empty()) continue;
    finding.add_explanation(absl::StrCat(Capitalised(RanksDo(side.ranks(), "has", "have")),
                                         " no gradient for ", ListPhrase(side.missing_keys()),
                                         "."));
  }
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

// Calls from two places, or two forward passes, that differ in their data are not one call with a
// wrong argument, unless they stand for each other in the arms of a branch.
bool OutOfStep(const Finding& finding) {
  const bool in_data =
      finding.kind() == Finding::SIZE_MISMATCH || finding.kind() == Finding::DTYPE_MISMATCH;
  const proto::ShownCall& first = LastCall(finding.sides(0));
  const auto elsewhere = [&](const Side& side) {
    const bool other_module =
        first.key() == "ZeRO-3 weights" ||
        (first.key().starts_with("FSDP ") && LastCall(side).key() != first.key());
    return LastCall(side).site().id() != first.site().id() || other_module ||
           Noted(proto::Note::SKIPPED_BACKWARD)(finding);
  };
  return finding.kind() == Finding::OP_MISMATCH ||
         (in_data && absl::c_any_of(finding.sides(), elsewhere) &&
          !PartedAt({proto::Condition::ARM})(finding));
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
      {"sharded_parameters_unused",
       {OfKind(Finding::SIZE_MISMATCH),
        [](const Finding& each) { return !each.missing_keys().empty(); }},
       {"FSDP packs only the parameters that got a gradient, so every rank must use the same "
        "ones.\n"
        "Run a module that has no input on this rank all the same, on an empty tensor, and keep\n"
        "its output in the result."}},
      {"tensor_parallel_batches_differ",
       {OfKind(Finding::SIZE_MISMATCH),
        [](const Finding& each) { return LastCall(each.sides(0)).key() == "DTensor"; }},
       {"ranks that share a DTensor must agree on its shape. Give the ranks of a tensor-parallel\n"
        "group the same batch: make the sampler from the data-parallel rank and size."}},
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

void DescribeCallMismatchInLogs(Finding& finding) {
  DescribeCallMismatch(finding);
  finding.add_explanation(
      "A log shows only the calls that timed out, so the ranks may have parted earlier.\n"
      "An all_reduce of one element may be a barrier.");
}

Rules CallRules() { return PairRules() + When(OutOfStep, OutOfStepRules()) + ArgumentRules(); }

Wording OfCalls(Wording::Describe describe, Rules rules, Source source) {
  return {.kinds = {Finding::OP_MISMATCH, Finding::DTYPE_MISMATCH, Finding::SIZE_MISMATCH,
                    Finding::REDUCE_OP_MISMATCH, Finding::ROOT_MISMATCH},
          .has_facts = [](const Finding& finding) { return !finding.sides().empty(); },
          .describe = describe,
          .rules = std::move(rules),
          .source = source};
}

const WordingRegistration kCallWording(OfCalls(DescribeCallMismatch, CallRules(), Source::kAny));

const WordingRegistration kCallWordingOfDumps(
    OfCalls(DescribeCallMismatchInDumps,
            Rules{{"totals_differ_in_dumps",
                   {TotalsDiffer},
                   {"what a rank expects from a peer must be what that peer sends it."}}} +
                CallRules(),
            Source::kDumps));

const WordingRegistration kCallWordingOfLogs(OfCalls(
    DescribeCallMismatchInLogs,
    {{"calls_differ_in_logs",
      {},
      {"make every rank run the same collectives, with the same sizes. Run the job under\n"
       "`rankwatch run`, which shows the first call that differs, and the branch before it."},
      Retry::kUnknown}},
    Source::kLogs));

}  // namespace
}  // namespace rankwatch
