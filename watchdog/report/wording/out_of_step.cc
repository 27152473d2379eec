// Advice for ranks that have come to different calls, whichever way those then differ.

#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/notes.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/rules.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::Note;

// A culprit is at one of DDP's calls, and the others are still at a call of the job's own.
bool SkippedOwnCall(const Finding& finding) {
  const auto in_ddp = [](const proto::Side& side, std::string_view key) {
    return LastCall(side).key().starts_with(key) ||
           LastCall(side).signature().operation() == proto::UNSENT_GRADIENTS;
  };
  return !in_ddp(finding.sides(0), "DDP ") &&
         absl::c_any_of(finding.sides(),
                        [&](const auto& side) { return in_ddp(side, "DDP gradient"); });
}

Advice EarlyReturnAdvice(const Finding& finding) {
  const proto::Signature& skipped = LastCall(finding.sides(0)).signature();
  const bool float_sum = skipped.operation() == proto::ALL_REDUCE &&
                         skipped.reduction() == proto::SUM && skipped.data_type() == proto::F32;
  Advice advice = {
      "before it returns for an empty batch, make each call that the head would have made, with "
      "zeros",
      "And return every loss, as a zero that keeps its head in the graph:",
      Code("losses[name] = rankwatch.zero_loss(head)"),
      "The rank then adds zeros to those calls, to the mean gradient and to the logged mean."};
  advice[0].text += float_sum ? ":" : ".";
  if (float_sum) {
    advice.insert(advice.begin() + 1, Code(absl::StrCat("dist.all_reduce(torch.zeros(",
                                                        skipped.count(), ", device=device))")));
  }
  return advice;
}

}  // namespace

Rules OutOfStepRules() {
  const Evidence unused = AnyOf({Noted(Note::UNUSED_PARAMETERS), Calls(proto::UNSENT_GRADIENTS)});
  return {
      {.cause = "early_return",
       .evidence = {unused, Noted(Note::FEWER_OUTPUTS), SkippedOwnCall},
       .compose = EarlyReturnAdvice},
      {"dropped_losses",
       {unused, Noted(Note::FEWER_OUTPUTS)},
       {"return every loss on an empty batch too, as a zero that keeps its head in the graph:",
        Code("losses[name] = rankwatch.zero_loss(head)"),
        "The rank then adds zeros to the mean gradient, and to the logged mean."}},
      {"unused_parameters",
       {unused},
       {"keep every parameter in the graph when a batch is empty, so that the rank still sends\n"
        "its gradients:",
        Code("loss = loss + rankwatch.zero_loss(model)"),
        "The rank then adds zeros to the mean gradient."}},
      {"skipped_backward",
       {Noted(Note::SKIPPED_BACKWARD)},
       {"skip a step on every rank or on none. Agree on it first:",
        Code("dist.all_reduce(skip, op=dist.ReduceOp.MAX)"),
        "This changes the gradients: the other ranks drop their batches too."}},
      {"lightning_log_on_some_ranks",
       {CameThrough("logger_connector/")},
       {"self.log(..., sync_dist=True) is a collective, so every rank must call it. For a value\n"
        "that only one rank has, pass rank_zero_only=True and no sync_dist.",
        "This changes only what is logged, not the gradients."}},
      {"call_under_rank_test",
       {[](const Finding& finding) { return !RankTest(finding).empty(); }},
       {"every rank must make a collective call. Move it out of the test of the rank, and keep\n"
        "only the printing or saving inside."}},
      {"empty_batch",
       {Noted(Note::EMPTY_INPUT)},
       {"make the same calls for an empty batch as for any other, with zeros for what it lacks.",
        "For logged values, use rankwatch.reduce_dict, which does not change the gradients."}},
      {"uneven_batches",
       {Calls(proto::BARRIER), InPython},
       {"if one rank ran out of batches first, give every rank the same number (drop_last=True\n"
        "or a DistributedSampler), or run the loop under `with model.join():`."}},
      {"out_of_step",
       {},
       {"make every rank run the same collectives in the same order. Look above these lines for a\n"
        "branch, a loop count or an early exit that depends on the rank or on its data."}},
  };
}

}  // namespace rankwatch
