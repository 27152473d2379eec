#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/causes.h"
#include "watchdog/report/kinds.h"
#include "watchdog/report/phrases.h"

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

std::string MissingKeysAdvice(const Finding& finding) {
  if (!InPython(finding)) {
    return "reduce the values in one call that tolerates missing keys:\n"
           "logged = communicator.AllReduceKeyed(values, {.on_missing = OnMissing::kPresent});\n"
           "This changes only what is logged, not the gradients.";
  }
  if (CameThrough(finding, "mmdet/") || CameThrough(finding, "mmseg/") ||
      CameThrough(finding, "mmengine/")) {
    return "the framework reduces whichever losses the head returns, so return every one on an\n"
           "empty batch too, as a zero that keeps its parameters in the graph:\n"
           "losses[name] = rankwatch.zero_loss(self)\n"
           "The zeros lower the logged mean, and the head then gets zero gradients on that rank.";
  }
  if (CameThrough(finding, "logger_connector/")) {
    return "self.log(..., sync_dist=True) is a collective, so every rank must log the same keys.\n"
           "Reduce them first, and log the result without sync_dist:\n"
           "self.log_dict(rankwatch.reduce_dict(values, on_missing=\"present\"))\n"
           "This changes only what is logged, not the gradients.";
  }
  return "reduce the dictionary in one call that tolerates missing keys:\n"
         "logged = rankwatch.reduce_dict(logged, on_missing=\"present\")\n"
         "This changes only what is logged, not the gradients.";
}

void ExplainMissingKeys(Finding& finding) {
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
  finding.set_advice(MissingKeysAdvice(finding));
}

}  // namespace

void ExplainKeyMismatch(Finding& finding) {
  const Side& usual = finding.sides(0);
  const Side& odd = *finding.sides().rbegin();
  if (finding.severity() == Finding::WARNING && !finding.after_capture()) {
    finding.set_summary(absl::StrCat("ranks may be combining different values", AtStep(finding)));
    ListKeysOfEachSide(finding);
    finding.add_explanation("The calls fit, and the keys were inferred, so this is not proof.");
    finding.set_advice(
        "if the values belong together, name the call with rankwatch.key(name). If not, use\n"
        "rankwatch.reduce_dict(values, on_missing=\"present\"), which pairs values by key.");
    return;
  }
  if (!finding.missing_keys().empty()) return ExplainMissingKeys(finding);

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
  finding.set_advice(absl::StrCat(
      "calls are paired by their order, not by key. Loop over sorted keys, or reduce them in\n"
      "one call with ",
      InPython(finding) ? "rankwatch.reduce_dict(values)." : "Communicator::AllReduceKeyed."));
}

}  // namespace rankwatch
