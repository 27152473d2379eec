#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/causes.h"
#include "watchdog/report/kinds.h"
#include "watchdog/report/phrases.h"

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

bool AnyCalls(const Finding& finding, proto::Operation operation) {
  return absl::c_any_of(finding.sides(), [&](const Side& side) {
    return LastCall(side).signature().operation() == operation;
  });
}

bool FromOneLine(const Finding& finding) {
  return absl::c_all_of(finding.sides(), [&](const Side& side) {
    return LastCall(side).site().id() == LastCall(finding.sides(0)).site().id();
  });
}

// The call that the others are at, if it is the job's own and not one of DDP's.
const proto::ShownCall* SkippedCall(const Finding& finding) {
  const proto::ShownCall& call = LastCall(finding.sides(0));
  const bool of_ddp =
      call.key().starts_with("DDP ") || call.signature().operation() == proto::UNSENT_GRADIENTS;
  const bool culprit_is_in_ddp = absl::c_any_of(finding.sides(), [](const Side& side) {
    return LastCall(side).key().starts_with("DDP gradient") ||
           LastCall(side).signature().operation() == proto::UNSENT_GRADIENTS;
  });
  return !of_ddp && culprit_is_in_ddp ? &call : nullptr;
}

// For a forward pass that returned before a collective, and so has fewer losses as well.
std::string EarlyReturnAdvice(const proto::Signature& skipped) {
  const bool float_sum = skipped.operation() == proto::ALL_REDUCE &&
                         skipped.reduction() == proto::SUM && skipped.data_type() == proto::F32;
  return absl::StrCat(
      "before it returns for an empty batch, make each call that the head would have made, with "
      "zeros",
      float_sum
          ? absl::StrCat(":\ndist.all_reduce(torch.zeros(", skipped.count(), ", device=device))")
          : ".",
      "\nAnd return every loss, as a zero that keeps its head in the graph:\n"
      "losses[name] = rankwatch.zero_loss(head)\n"
      "The rank then adds zeros to those calls, to the mean gradient and to the logged mean.");
}

// For ranks that have come to different calls, whichever way those then differ.
std::string OutOfStepAdvice(const Finding& finding) {
  const bool unused = HasCause(finding, proto::Note::UNUSED_PARAMETERS) ||
                      AnyCalls(finding, proto::UNSENT_GRADIENTS);
  if (unused && HasCause(finding, proto::Note::FEWER_OUTPUTS)) {
    if (const proto::ShownCall* call = SkippedCall(finding))
      return EarlyReturnAdvice(call->signature());
    return "return every loss on an empty batch too, as a zero that keeps its head in the graph:\n"
           "losses[name] = rankwatch.zero_loss(head)\n"
           "The rank then adds zeros to the mean gradient, and to the logged mean.";
  }
  if (unused) {
    return "keep every parameter in the graph when a batch is empty, so that the rank still sends\n"
           "its gradients:\n"
           "loss = loss + rankwatch.zero_loss(model)\n"
           "The rank then adds zeros to the mean gradient.";
  }
  if (HasCause(finding, proto::Note::SKIPPED_BACKWARD)) {
    return "skip a step on every rank or on none. Agree on it first:\n"
           "dist.all_reduce(skip, op=dist.ReduceOp.MAX)\n"
           "This changes the gradients: the other ranks drop their batches too.";
  }
  if (CameThrough(finding, "logger_connector/")) {
    return "self.log(..., sync_dist=True) is a collective, so every rank must call it. For a "
           "value\n"
           "that only one rank has, pass rank_zero_only=True and no sync_dist.\n"
           "This changes only what is logged, not the gradients.";
  }
  if (!RankTest(finding).empty()) {
    return "every rank must make a collective call. Move it out of the test of the rank, and keep\n"
           "only the printing or saving inside.";
  }
  if (HasCause(finding, proto::Note::EMPTY_INPUT)) {
    return "make the same calls for an empty batch as for any other, with zeros for what it "
           "lacks.\n"
           "For logged values, use rankwatch.reduce_dict, which does not change the gradients.";
  }
  if (AnyCalls(finding, proto::BARRIER) && InPython(finding)) {
    return "if one rank ran out of batches first, give every rank the same number (drop_last=True\n"
           "or a DistributedSampler), or run the loop under `with model.join():`.";
  }
  return "make every rank run the same collectives in the same order. Look above these lines for "
         "a\n"
         "branch, a loop count or an early exit that depends on the rank or on its data.";
}

std::string Advice(const Finding& finding) {
  if (!finding.blocks().empty()) {
    return "what a rank expects from a peer must be what that peer sends it. Exchange the sizes\n"
           "first, with an all-to-all of the counts.";
  }
  if (AnyCalls(finding, proto::SEND)) {
    return "a receive must have the size and type of its send. Send the size first if it varies.";
  }
  const bool differs_in_data =
      finding.kind() == Finding::SIZE_MISMATCH || finding.kind() == Finding::DTYPE_MISMATCH;
  if (finding.kind() == Finding::OP_MISMATCH || (differs_in_data && !FromOneLine(finding))) {
    return OutOfStepAdvice(finding);
  }
  switch (finding.kind()) {
    case Finding::SIZE_MISMATCH:
      return "pass the same number of elements on every rank. If it depends on the data, reduce "
             "the\n"
             "sizes with max first, and pad to that.";
    case Finding::DTYPE_MISMATCH:
      return "convert the value to one type on every rank before the call. A default, such as the\n"
             "zero for an empty batch, often has another type than a computed value.";
    case Finding::REDUCE_OP_MISMATCH:
      return "pass the same reduction on every rank.";
    default:
      return "pass the same root on every rank. It names the rank that has or gets the data, which "
             "is\n"
             "not each caller's own rank.";
  }
}

}  // namespace

void ExplainCallMismatch(Finding& finding) {
  finding.set_advice(Advice(finding));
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

}  // namespace rankwatch
