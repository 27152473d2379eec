#include "watchdog/report/wording.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "watchdog/report/causes.h"
#include "watchdog/report/kinds.h"
#include "watchdog/report/phrases.h"

namespace rankwatch {
namespace {

using proto::Finding;

void ExplainBlame(Finding& finding) {
  if (!finding.members().empty()) {
    finding.add_explanation(
        absl::StrCat("The call is on a communicator of ", RanksPhrase(finding.members()), "."));
  }
  if (!finding.absent().empty()) {
    finding.add_explanation(
        absl::StrCat(Capitalised(RanksPhrase(finding.absent())), " had not reached the call."));
  }
  if (finding.severity() != Finding::ERROR || finding.kind() == Finding::GROUP_MISMATCH) return;
  if (finding.basis() == Finding::EARLIER_ORDER && !finding.has_steps_with_all_keys()) {
    finding.add_explanation(
        absl::StrCat(Capitalised(RanksDo(finding.culprits(), "left its", "left their")),
                     " own earlier order of calls."));
  } else if (finding.basis() == Finding::ALL_INVOLVED) {
    finding.add_explanation("No majority and no earlier order of calls shows which side is right.");
  }
}

std::string UpdateSentence(const proto::Update& update) {
  return absl::StrCat(
      "The weights were last updated at step ", update.step(),
      update.checked() ? "." : ", unchecked, so they may include this call's result.");
}

}  // namespace

void Explain(proto::Report& report) {
  for (Finding& finding : *report.mutable_findings()) {
    if (finding.sides().empty()) continue;
    finding.clear_explanation();
    for (std::string& sentence : CauseSentences(finding))
      finding.add_explanation(std::move(sentence));
    if (finding.kind() == Finding::KEY_MISMATCH) {
      ExplainKeyMismatch(finding);
    } else if (finding.kind() == Finding::GROUP_MISMATCH) {
      ExplainGroupMismatch(finding);
    } else {
      ExplainCallMismatch(finding);
    }
    ExplainBlame(finding);
    const bool first_error =
        &finding == &report.findings(0) && finding.severity() == Finding::ERROR;
    if (first_error && report.has_last_update() && report.stopped()) {
      finding.add_explanation(UpdateSentence(report.last_update()));
    }
  }
}

}  // namespace rankwatch
