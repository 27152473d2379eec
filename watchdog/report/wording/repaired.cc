#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/notes.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

bool ZerosForKeys(const Finding& finding) { return !finding.missing_keys().empty(); }

void DescribeRepaired(Finding& finding) {
  const bool keys = ZerosForKeys(finding);
  const auto& names = keys ? finding.missing_keys() : finding.unused_parameters();
  finding.set_summary(absl::StrCat(RanksPhrase(finding.culprits()), " added zeros for ",
                                   keys ? "the missing " : "the gradients of ",
                                   !keys                                      ? ""
                                   : names.size() + finding.more_names() == 1 ? "key "
                                                                              : "keys ",
                                   ListPhrase(names, finding.more_names()), AtStep(finding)));
  finding.add_explanation(
      keys ? "The zeros add nothing to a sum, and lower a mean over all the ranks."
           : "The zeros count in the mean gradient, so those parameters get a smaller one.");
}

const WordingRegistration kRepairedWording({
    .kinds = {Finding::REPAIRED},
    .describe = DescribeRepaired,
    .rules =
        {{"repaired_keys_in_cpp",
          {ZerosForKeys, [](const Finding& each) { return !each.site().has_path(); }},
          {"to do without --repair, reduce the values in one call that tolerates missing keys:",
           Code("logged = communicator.AllReduceKeyed(values, {.on_missing = "
                "OnMissing::kPresent});"),
           "That gives the mean over the ranks that have each key."}},
         {"repaired_keys",
          {ZerosForKeys},
          {"to do without --repair, reduce the dictionary in one call that tolerates missing keys:",
           Code("logged = rankwatch.reduce_dict(logged, on_missing=\"present\")"),
           "That gives the mean over the ranks that have each key."}},
         {"repaired_gradients_with_checkpoints",
          {Noted(proto::Note::REENTRANT_BACKWARD)},
          {"to do without --repair, keep a module in the graph when it is skipped, and only then:",
           Code("loss = loss + rankwatch.zero_loss(module)"), "That gives the same gradients."}},
         {"repaired_gradients",
          {},
          {"to do without --repair, keep every parameter in the graph when a batch is empty:",
           Code("loss = loss + rankwatch.zero_loss(model)"), "That gives the same gradients."}}},
});

}  // namespace
}  // namespace rankwatch
