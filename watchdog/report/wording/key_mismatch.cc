#include <algorithm>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/repairable.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::Side;

constexpr int kMaxSidesListed = 3;

std::string TheKeys(const google::protobuf::RepeatedPtrField<std::string>& keys) {
  return absl::StrCat(keys.size() == 1 ? "the key " : "the keys ", ListPhrase(keys));
}

void ListKeysOfEachSide(Finding& finding) {
  for (int i = 0; i < std::min(finding.sides_size(), kMaxSidesListed); ++i) {
    const Side& side = finding.sides(i);
    if (side.keys().empty()) continue;
    finding.add_explanation(absl::StrCat(Capitalised(RanksDo(side.ranks(), "has ", "have ")),
                                         ListPhrase(side.keys()), "."));
  }
}

bool OnlySuspected(const Finding& finding) {
  return finding.severity() == Finding::WARNING && !finding.after_capture();
}

bool LacksKeys(const Finding& finding) { return !finding.missing_keys().empty(); }

void DescribeMissingKeys(Finding& finding) {
  std::vector<int> lacking;
  const Side* first = nullptr;
  bool alike = true;
  for (const Side& side : finding.sides()) {
    const bool measured_against =
        &side == &finding.sides(0) && finding.basis() != Finding::ALL_INVOLVED;
    if (side.missing_keys().empty() || measured_against) continue;
    if (first == nullptr) first = &side;
    alike &= absl::c_equal(side.missing_keys(), first->missing_keys());
    lacking.insert(lacking.end(), side.ranks().begin(), side.ranks().end());
  }
  absl::c_sort(lacking);
  if (first == nullptr) {
    finding.set_summary(absl::StrCat(RanksDo(finding.culprits(), "has ", "have "),
                                     TheKeys(finding.missing_keys()), AtStep(finding), ", which ",
                                     RanksDo(finding.sides(0).ranks(), "is", "are"), " missing"));
  } else {
    finding.set_summary(absl::StrCat(
        RanksDo(lacking, "is", "are"), " missing ", alike ? "" : "some of ",
        TheKeys(alike ? first->missing_keys() : finding.missing_keys()), AtStep(finding)));
  }
  if (!alike || (first != nullptr && first->missing_keys_size() != finding.missing_keys_size())) {
    ListKeysOfEachSide(finding);
  }
  if (finding.has_steps_with_all_keys()) {
    const proto::StepRange& steps = finding.steps_with_all_keys();
    finding.add_explanation(
        absl::StrCat("Every rank had all ", Count(finding.sides(0).keys_size(), "key"),
                     steps.first() == steps.last()
                         ? absl::StrCat(" at step ", steps.last())
                         : absl::StrCat(" in steps ", steps.first(), "-", steps.last()),
                     "."));
  }
}

void DescribeKeyMismatch(Finding& finding) {
  const Side& usual = finding.sides(0);
  const Side& odd = *finding.sides().rbegin();
  if (finding.keys_name_tensors()) {
    finding.set_summary(absl::StrCat(RanksDo(odd.ranks(), "registers", "register"),
                                     " parameters or buffers in another order", AtStep(finding)));
    ListKeysOfEachSide(finding);
    finding.add_explanation("DDP pairs them by their order, so they get each other's values.");
    return;
  }
  if (OnlySuspected(finding)) {
    finding.set_summary(absl::StrCat("ranks may be combining different values", AtStep(finding)));
    ListKeysOfEachSide(finding);
    finding.add_explanation("The calls fit, and the keys were inferred, so this is not proof.");
    return;
  }
  if (!finding.missing_keys().empty()) return DescribeMissingKeys(finding);

  ListKeysOfEachSide(finding);
  if (!usual.keys().empty() && !odd.keys().empty()) {
    finding.set_summary(absl::StrCat(RanksDo(odd.ranks(), "reduces its", "reduce their"),
                                     " keys in another order", AtStep(finding)));
  } else {
    const auto key = [](const Side& side) {
      return LastCall(side).key().empty() ? "other keys" : LastCall(side).key();
    };
    finding.set_summary(absl::StrCat(RanksDo(odd.ranks(), "reduces ", "reduce "), key(odd),
                                     " where ", RanksDo(usual.ranks(), "reduces ", "reduce "),
                                     key(usual), AtStep(finding)));
  }
}

Rule MissingKeysRule() {
  return {.cause = "missing_keys",
          .evidence = {LacksKeys},
          .advice = {"reduce the dictionary in one call that tolerates missing keys:",
                     Code("logged = rankwatch.reduce_dict(logged, on_missing=\"present\")"),
                     "This changes only what is logged, not the gradients."},
          .repairable = ZerosWouldMendKeys};
}

Rules KeyRules() {
  return {
      {"registration_order",
       {&Finding::keys_name_tensors},
       {"build the model in one order on every rank. A loop over a set of strings has another\n"
        "order in each process, so loop over sorted(names)."}},
      {"keys_may_differ",
       {OnlySuspected},
       {"if the values belong together, name the call with rankwatch.key(name). If not, use\n"
        "rankwatch.reduce_dict(values, on_missing=\"present\"), which pairs values by key."}},
      {"missing_keys_in_cpp",
       {LacksKeys, Not(InPython)},
       {"reduce the values in one call that tolerates missing keys:",
        Code("logged = communicator.AllReduceKeyed(values, {.on_missing = OnMissing::kPresent});"),
        "This changes only what is logged, not the gradients."}},
      {.cause = "missing_keys_in_openmmlab",
       .evidence = {LacksKeys, AnyOf({CameThrough("mmdet/"), CameThrough("mmseg/"),
                                      CameThrough("mmengine/")})},
       .advice =
           {"the framework reduces whichever losses the head returns, so return every one on an\n"
            "empty batch too, as a zero that keeps its parameters in the graph:",
            Code("losses[name] = rankwatch.zero_loss(self)"),
            "The zeros lower the logged mean, and the head then gets zero gradients on that rank."},
       .repairable = ZerosWouldMendKeys},
      {"missing_keys_in_lightning",
       {LacksKeys, CameThrough("logger_connector/")},
       {"self.log(..., sync_dist=True) is a collective, so every rank must log the same keys.",
        "Reduce them first, and log the result without sync_dist:",
        Code("self.log_dict(rankwatch.reduce_dict(values, on_missing=\"present\"))"),
        "This changes only what is logged, not the gradients."}},
      MissingKeysRule(),
      {"key_order",
       {InPython},
       {"calls are paired by their order, not by key. Loop over sorted keys, or reduce them in\n"
        "one call with rankwatch.reduce_dict(values)."}},
      {"key_order_in_cpp",
       {},
       {"calls are paired by their order, not by key. Loop over sorted keys, or reduce them in\n"
        "one call with Communicator::AllReduceKeyed."}},
  };
}

const WordingRegistration kKeyWording({
    .kinds = {Finding::KEY_MISMATCH},
    .has_facts = [](const Finding& finding) { return !finding.sides().empty(); },
    .describe = DescribeKeyMismatch,
    .rules = KeyRules(),
});

void DescribeKeysInStacks(Finding& finding) {
  DescribeMissingKeys(finding);
  ListKeysOfEachSide(finding);
  finding.add_explanation("The keys are those in the ranks' variables now, so this is not proof.");
}

const WordingRegistration kKeyWordingOfStacks({
    .kinds = {Finding::KEY_MISMATCH},
    .has_facts = [](const Finding& finding) { return !finding.sides().empty(); },
    .describe = DescribeKeysInStacks,
    .rules = {MissingKeysRule()},
    .source = Source::kStacks,
});

}  // namespace
}  // namespace rankwatch
