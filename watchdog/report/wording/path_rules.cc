// Advice that follows from the paths by which ranks came to their calls.

#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/notes.h"
#include "watchdog/report/wording/paths.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/rules.h"

namespace rankwatch {
namespace {

using proto::Condition;
using proto::Finding;
using proto::Path;

// The framework's function that was called under the branch has one of the words in its name.
Evidence Entered(std::vector<std::string_view> words) {
  return [words = std::move(words)](const Finding& finding) {
    return absl::c_any_of(words, [&](std::string_view word) {
      return absl::StrContains(CallAfterBranch(finding).site().path().entry(), word);
    });
  };
}

bool ForwardThroughDdp(const Finding& finding) {
  const std::string_view key = CallAfterBranch(finding).key();
  return key == "DDP buffers" || key == "DDP bucket order";
}

Advice SavingAdvice(const Finding& finding) {
  const std::string& entry = CallAfterBranch(finding).site().path().entry();
  return {{absl::StrCat(entry, " is itself a collective, so call it on every rank. ",
                        absl::StrContains(entry, "state_dict")
                            ? "Keep only the\nwriting of its result under the test."
                            : "It decides\nwhich ranks write."),
           /*code=*/false}};
}

Advice EvaluationAdvice(const Finding& finding) {
  return {{absl::StrCat(CallAfterBranch(finding).site().path().entry(),
                        " combines the results of all ranks, so call it on every rank. Keep only\n"
                        "the printing of its result under the test."),
           /*code=*/false}};
}

bool SavesInThread(const Finding& finding) {
  return LastCall(*SideIn(Path::OTHER_THREAD, finding)).site().path().entry() == "async_save";
}

// The ranks that are still in the loop have begun a step that the others have not.
bool LoopsOverSteps(const Finding& finding) {
  return absl::c_any_of(finding.sides(), [&](const proto::Side& side) {
    return LastCall(side).has_step() && LastCall(side).step() < CallAfterBranch(finding).step();
  });
}

// Some ranks wait at a barrier for those that go first, which are at another call.
bool OthersGoFirst(const Finding& finding) {
  const bool by_hand = finding.branches_size() == 1 && PartedAt({Condition::ARM})(finding) &&
                       PartedOn({Condition::RANK})(finding) &&
                       CallAfterBranch(finding).signature().operation() == proto::BARRIER;
  return by_hand || absl::c_any_of(finding.sides(), [](const proto::Side& side) {
           return LastCall(side).site().path().entry().ends_with("process_first");
         });
}

bool SkipsOwnReduction(const Finding& finding) {
  const proto::ShownCall& call = CallAfterBranch(finding);
  return call.signature().operation() == proto::ALL_REDUCE && call.site().path().entry().empty();
}

Paragraph AgreeOn(std::string_view flag) {
  return Code(absl::StrCat(flag, " = rankwatch.reduce_dict({\"", flag, "\": float(", flag, ")})[\"",
                           flag, "\"] > 0"));
}

}  // namespace

Rules RankTestRules() {
  return When(
      PartedAt({Condition::BRANCH, Condition::EARLY_RETURN}),
      When(
          PartedOn({Condition::RANK, Condition::RANK_IN_PART}),
          {
              {"ddp_forward_on_some_ranks",
               {ForwardThroughDdp},
               {"a forward pass through DDP is a collective. To evaluate on some ranks only, call\n"
                "the model inside the wrapper:",
                Code("output = model.module(batch)")}},
              {.cause = "collective_save",
               .evidence = {Entered({"save", "state_dict"})},
               .compose = SavingAdvice},
              {.cause = "collective_evaluation",
               .evidence = {Entered({"evaluate", "validate", "predict", "test", "compute"})},
               .compose = EvaluationAdvice},
              {"lightning_log_on_some_ranks",
               {[](const Finding& finding) {
                 return absl::StrContains(CallAfterBranch(finding).site().via(),
                                          "logger_connector/");
               }},
               {"self.log(..., sync_dist=True) is a collective, so every rank must call it. For a "
                "value\n"
                "that only one rank has, pass rank_zero_only=True and no sync_dist.",
                "This changes only what is logged, not the gradients."}},
              {"call_under_rank_test",
               {},
               {"every rank must make a collective call. Move it out of the test of the rank, and "
                "keep\n"
                "only the printing or saving inside."}},
          }));
}

Rules ContextRules() {
  return {
      {"call_in_signal_handler",
       {OneSideIn(Path::SIGNAL_HANDLER)},
       {"a handler runs wherever the signal finds each rank, and not while the rank is in a\n"
        "collective. Only set a flag there. At the end of each step, agree on it and then act:",
        AgreeOn("signalled")},
       Retry::kMayHelp},
      {"compiled_alone",
       {OneSideIn(Path::COMPILER)},
       {"torch.compile has been told to agree its choices between ranks, so all of them must\n"
        "compile at the same step. Pad the inputs to the same shapes on every rank.",
        "TORCH_LOGS=recompiles shows what made this rank compile again."}},
      {"async_save_shares_group",
       {OneSideIn(Path::OTHER_THREAD), SavesInThread},
       {"async_save makes its calls from a thread, in any order with the training loop's. Give it\n"
        "a group of its own, made once on every rank:",
        Code("saving = dist.new_group(backend=\"gloo\")"),
        Code("dcp.async_save(state, checkpoint_id=path, process_group=saving)")},
       Retry::kMayHelp},
      {"threads_share_group",
       {OneSideIn(Path::OTHER_THREAD)},
       {"two threads make calls on one group, and each rank interleaves them in its own way. Give\n"
        "the thread a group of its own, made once on every rank with dist.new_group()."},
       Retry::kMayHelp},
  };
}

Rules TrainerFlagRules() {
  return {
      {"trainer_flag_on_some_ranks",
       {Noted(proto::Note::TRAINER_FLAG)},
       {"each rank's trainer obeys its own flag. Before the test, and on every rank, agree on its\n"
        "result, and set the flag on all ranks or on none:",
        AgreeOn("flag")},
       Retry::kUnknown}};
}

Rules LoopRules() {
  return {
      {"left_loop_alone",
       {PartedAt({Condition::BREAK}), Not(PartedOn({Condition::UNKNOWN_INPUT}))},
       {"if that test ended the loop, agree on it first, so that all ranks leave together:",
        AgreeOn("stop")},
       Retry::kUnknown},
      {"uneven_batches",
       {PartedAt({Condition::LOOP}), LoopsOverSteps},
       {"the ranks took different numbers of steps. Give every rank as many batches, as a\n"
        "DistributedSampler does, and leave the loop early on all ranks or on none. With DDP, you\n"
        "can instead run the loop under `with model.join():`."}},
  };
}

Rules BranchRules() {
  const Evidence tests = PartedAt({Condition::BRANCH, Condition::ARM, Condition::EARLY_RETURN});
  return {
      {"loop_count_differs",
       {PartedAt({Condition::LOOP})},
       {"every rank must go round that loop equally often. Reduce the number of turns with max\n"
        "first, and let a rank that has fewer make the same calls with zeros."}},
      {"exception_on_one_rank",
       {PartedAt({Condition::HANDLER})},
       {"only the ranks that had the exception come here. Make no collective call in the handler.\n"
        "Set a flag there, and agree on it after the block:",
        AgreeOn("failed")},
       Retry::kUnknown},
      {"clock_decides",
       {tests, PartedOn({Condition::CLOCK})},
       {"each rank reads the clock at its own moment, so a deadline can fall between them. Agree\n"
        "on the result of the test before you act on it:",
        AgreeOn("due")},
       Retry::kMayHelp},
      {"file_decides",
       {tests, PartedOn({Condition::FILE})},
       {"ranks look for the file at different moments, or on different machines, so they can see\n"
        "different things. Make the collective call on every rank, whatever the test finds."},
       Retry::kMayHelp},
      {"random_number_decides",
       {tests, PartedOn({Condition::RANDOM})},
       {"each rank draws its own number. Draw this one from a generator that has the same seed on\n"
        "every rank, and is used for nothing else."},
       Retry::kUnknown},
      {"one_rank_decides",
       {tests, PartedOn({Condition::SET_BY_SOME_RANKS})},
       {"the value that is tested is not the same on every rank. Agree on it first:",
        AgreeOn("flag")}},
      {"empty_batch",
       {Noted(proto::Note::EMPTY_INPUT)},
       {"make the same calls for an empty batch as for any other. Move the call out of the branch\n"
        "that the batch skips, and give it zeros for what the batch lacks."}},
      {"reduction_skipped",
       {tests, PartedOn({Condition::DATA}), SkipsOwnReduction},
       {"each rank has its own data, so the test can come out differently. Move the call out of\n"
        "it, and give the call zeros where the rank has nothing to add."}},
      {"data_decides",
       {tests, PartedOn({Condition::DATA})},
       {"each rank has its own data, so the test can come out differently. Reduce the value that\n"
        "is tested, or agree on the result before you act on it:",
        AgreeOn("flag")}},
      {"call_while_others_wait",
       {OthersGoFirst},
       {"the other ranks wait at that barrier while one goes first, so the code that it runs\n"
        "meanwhile can make no collective call. Move that call to after the block."}},
      {"arms_differ",
       {PartedAt({Condition::ARM}), PartedOn({Condition::RANK, Condition::RANK_IN_PART})},
       {"the ranks take different branches here. Each branch must make the same collective calls,\n"
        "in the same order."}},
  };
}

}  // namespace rankwatch
