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
  if (finding.severity() != Finding::ERROR || finding.kind() == Finding::GROUP_MISMATCH ||
      (finding.sides().empty() && !finding.cycle())) {
    return;
  }
  if (finding.basis() == Finding::EARLIER_ORDER && !finding.has_steps_with_all_keys()) {
    finding.add_explanation(
        absl::StrCat(Capitalised(RanksDo(finding.culprits(), "left its", "left their")),
                     " own earlier order of calls."));
  } else if (finding.basis() == Finding::ALL_INVOLVED) {
    finding.add_explanation(
        finding.cycle() ? "No earlier order of calls shows which rank is wrong."
                        : "No majority and no earlier order of calls shows which side is right.");
  }
}

std::string UpdateSentence(const proto::Update& update) {
  return absl::StrCat(
      "The weights were last updated at step ", update.step(),
      update.checked() ? "." : ", unchecked, so they may include this call's result.");
}

using Wording = void (*)(Finding&);

// Returns null for a finding that lacks the facts of its kind, or is of a kind from a later
// release.
Wording WordingOf(const Finding& finding) {
  const auto given = [](bool facts, Wording wording) { return facts ? wording : nullptr; };
  switch (finding.kind()) {
    case Finding::KEY_MISMATCH:
      return given(!finding.sides().empty(), ExplainKeyMismatch);
    case Finding::GROUP_MISMATCH:
      return given(!finding.sides().empty(), ExplainGroupMismatch);
    case Finding::DEADLOCK:
      return ExplainDeadlock;
    case Finding::RANK_EXITED:
      return given(!finding.exits().empty(), ExplainExit);
    case Finding::STALL:
      return given(!finding.culprits().empty(), ExplainStall);
    case Finding::STUCK_COLLECTIVE:
      return given(!finding.waits().empty(), ExplainStuckCollective);
    case Finding::NO_PROGRESS:
      return ExplainNoProgress;
    case Finding::LOST_CONTACT:
      return ExplainLostContact;
    case Finding::STRAGGLER:
      return given(!finding.times().empty(), ExplainStraggler);
    case Finding::NON_FINITE:
      return ExplainNonFinite;
    case Finding::WRONG_DEVICE:
      return ExplainWrongDevice;
    default:
      return given(!finding.sides().empty(), ExplainCallMismatch);
  }
}

}  // namespace

void Explain(proto::Report& report) {
  for (Finding& finding : *report.mutable_findings()) {
    const Wording wording = WordingOf(finding);
    if (wording == nullptr) continue;
    finding.clear_explanation();
    for (std::string& sentence : CauseSentences(finding)) {
      finding.add_explanation(std::move(sentence));
    }
    wording(finding);
    if (report.from_dumps()) ExplainFromDumps(finding);
    if (finding.after_capture()) {
      finding.add_explanation(
          "This proves nothing: a CUDA graph was captured here, and its replays are not counted.");
    }
    ExplainBlame(finding);
    if (finding.occurrences() > 1) {
      finding.add_explanation(
          absl::StrCat("This came ", Count(finding.occurrences(), "time"), "."));
    }
    const bool first_error =
        &finding == &report.findings(0) && finding.severity() == Finding::ERROR;
    if (first_error && !finding.sides().empty() && report.has_last_update() && report.stopped()) {
      finding.add_explanation(UpdateSentence(report.last_update()));
    }
  }
}

}  // namespace rankwatch
