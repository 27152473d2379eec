// Advice for ranks that have come to different calls, whichever way those then differ.

#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/notes.h"
#include "watchdog/report/wording/paths.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/repairable.h"
#include "watchdog/report/wording/rules.h"

namespace rankwatch {
namespace {

using proto::Condition;
using proto::Finding;
using proto::Note;
using proto::Path;

// Every side is at a module of FSDP or of ZeRO-3, and not all at the same one.
bool AtOtherModules(const Finding& finding) {
  const auto in_zero = [](const proto::Side& side) {
    return LastCall(side).key() == "ZeRO-3 weights";
  };
  const auto in_fsdp = [](const proto::Side& side) {
    return LastCall(side).key().starts_with("FSDP ");
  };
  const auto as_first = [&](const proto::Side& side) {
    return LastCall(side).key() == LastCall(finding.sides(0)).key();
  };
  return absl::c_all_of(finding.sides(), in_zero) ||
         (absl::c_all_of(finding.sides(), in_fsdp) && !absl::c_all_of(finding.sides(), as_first));
}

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

// The calls of a `try` block were cut short, on the way to a later call or to the next step's. If
// the others are at DDP's gradients, only the backward pass is missing.
bool LeftTryBlock(const Finding& finding) {
  const proto::ShownCall& usual = LastCall(finding.sides(0));
  const bool in_try = absl::c_any_of(usual.site().path().frames(), [](const proto::Frame& frame) {
    return absl::c_any_of(frame.conditions(),
                          [](const Condition& each) { return each.form() == Condition::TRY; });
  });
  return !usual.key().starts_with("DDP ") &&
         (PartedAt({Condition::TRY})(finding) ||
          (in_try && finding.branches().empty() && Noted(Note::SKIPPED_BACKWARD)(finding)));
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
  const Evidence no_skip = Not(Noted(Note::SKIPPED_BACKWARD));
  const Evidence no_test = AnyOf({[](const Finding& finding) { return finding.branches().empty(); },
                                  PartedOn({Condition::UNKNOWN_INPUT})});
  const Rules of_model = {
      {"exception_skips_calls",
       {LeftTryBlock},
       {"if an exception cut the `try` block short, the rank has left out the block's later "
        "calls,\n"
        "and cannot make up for them. Test for the error, and agree on it, before the block's "
        "first\n"
        "collective call. If that cannot be done, let the error end the job."},
       Retry::kUnknown},
      {"sharded_module_skipped",
       {AtOtherModules, no_skip},
       {"a sharded module gathers its weights from all ranks, so every rank must run the same\n"
        "modules in the same order. Run a module that the rank does not need all the same, on an\n"
        "empty or made-up batch, and add its output times zero to the result."}},
      {"backward_graph_cut",
       {OneSideIn(Path::BACKWARD_FUNCTION), no_skip, no_test},
       {"that collective runs in the backward pass only if the loss depends on its forward call.\n"
        "Keep every rank's graph whole: pass an empty tensor through the layers, and do not "
        "return\n"
        "a new or detached one in its place."}},
      {"recomputation_differs",
       {OneSideIn(Path::RECOMPUTATION), no_skip},
       {"a checkpointed block makes its collective calls again in the backward pass, so every\n"
        "rank must checkpoint the same blocks, whatever the size of its batch."}},
      {.cause = "early_return",
       .evidence = {unused, Noted(Note::FEWER_OUTPUTS), SkippedOwnCall},
       .compose = EarlyReturnAdvice},
      {.cause = "dropped_losses",
       .evidence = {unused, Noted(Note::FEWER_OUTPUTS)},
       .advice =
           {"return every loss on an empty batch too, as a zero that keeps its head in the graph:",
            Code("losses[name] = rankwatch.zero_loss(head)"),
            "The rank then adds zeros to the mean gradient, and to the logged mean."},
       .repairable = ZerosWouldMendGradients},
      {.cause = "unused_parameters_with_checkpoints",
       .evidence = {unused, Noted(Note::REENTRANT_BACKWARD)},
       .advice = {"when a module is skipped, and only then, keep that module in the graph:",
                  Code("loss = loss + rankwatch.zero_loss(module)"),
                  "The rank then adds zeros to the mean gradient. Do not pass the whole model: DDP "
                  "refuses\n"
                  "a parameter that is used both inside and outside a reentrant checkpoint."},
       .repairable = ZerosWouldMendGradients},
      {.cause = "unused_parameters",
       .evidence = {unused},
       .advice = {"keep every parameter in the graph when a batch is empty, so that the rank still "
                  "sends\n"
                  "its gradients:",
                  Code("loss = loss + rankwatch.zero_loss(model)"),
                  "The rank then adds zeros to the mean gradient."},
       .repairable = ZerosWouldMendGradients},
      {"skipped_backward",
       {Noted(Note::SKIPPED_BACKWARD)},
       {"skip a step on every rank or on none. Agree on it first:",
        Code("dist.all_reduce(skip, op=dist.ReduceOp.MAX)"),
        "This changes the gradients: the other ranks drop their batches too."}},
  };
  const Rules otherwise = {
      {"lightning_log_skipped",
       {CameThrough("logger_connector/")},
       {"self.log(..., sync_dist=True) is a collective, so every rank must log the same keys.",
        "Reduce them first, and log the result without sync_dist:",
        Code("self.log_dict(rankwatch.reduce_dict(values, on_missing=\"present\"))"),
        "This changes only what is logged, not the gradients."}},
  };
  const Rules last = {
      {"out_of_step",
       {},
       {"make every rank run the same collectives in the same order. Look between these lines for\n"
        "a branch, a loop count or an early exit that differs between the ranks."},
       Retry::kUnknown},
  };
  // A test that merely mentions the rank says less than what the model did.
  return When(PartedOn({Condition::RANK}), RankTestRules()) + ContextRules() + TrainerFlagRules() +
         When(no_skip, LoopRules()) + of_model + RankTestRules() + otherwise + BranchRules() + last;
}

}  // namespace rankwatch
