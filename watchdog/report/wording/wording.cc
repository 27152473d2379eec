#include "watchdog/report/wording/wording.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "watchdog/report/wording/notes.h"
#include "watchdog/report/wording/paths.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch {
namespace {

using proto::Finding;

std::vector<Wording>& Registered() {
  static std::vector<Wording> wordings;
  return wordings;
}

Source SourceOf(const proto::Report& report) {
  return report.from_dumps()    ? Source::kDumps
         : report.from_logs()   ? Source::kLogs
         : report.from_stacks() ? Source::kStacks
                                : Source::kAny;
}

const Wording* WordingOf(Finding::Kind kind, Source source) {
  const auto wording = absl::c_find_if(Registered(), [&](const Wording& each) {
    return each.source == source && absl::c_linear_search(each.kinds, kind);
  });
  return wording == Registered().end() ? nullptr : &*wording;
}

void AddAdvice(const Paragraph& paragraph, Finding& finding) {
  absl::StrAppend(finding.mutable_advice(), finding.advice().empty() ? "" : "\n", paragraph.text);
  proto::Paragraph& shown = *finding.add_advice_paragraphs();
  shown.set_text(absl::StrReplaceAll(paragraph.text, {{"\n", " "}}));
  shown.set_code(paragraph.code);
}

void Advise(const Rules& rules, bool offer_repair, Finding& finding) {
  const auto rule = absl::c_find_if(rules, [&](const Rule& each) {
    return absl::c_all_of(each.evidence, [&](const Evidence& holds) { return holds(finding); });
  });
  if (rule == rules.end()) return;
  finding.set_cause(rule->cause);
  if (rule->retry == Retry::kMayHelp || rule->retry == Retry::kFails)
    finding.set_retry_can_help(rule->retry == Retry::kMayHelp);
  finding.set_retry_unknown(rule->retry == Retry::kUnknown);
  finding.clear_advice();
  finding.clear_advice_paragraphs();
  for (const Paragraph& paragraph :
       rule->compose != nullptr ? rule->compose(finding) : rule->advice) {
    AddAdvice(paragraph, finding);
  }
  if (offer_repair && rule->repairable && rule->repairable(finding)) {
    AddAdvice("Or run with --repair, which adds zeros for what a rank lacks, and goes on.",
              finding);
  }
}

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
      (!IsMismatch(finding) && !finding.cycle())) {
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

std::string UpdateSentence(const proto::Update& update, const Finding& finding) {
  const bool after_slip = finding.has_slip() && update.step() >= finding.step();
  return absl::StrCat("The weights were last updated at step ", update.step(),
                      !update.checked() ? ", unchecked, so they may include this call's result."
                      : after_slip      ? ", which may be after the calls began to pair wrongly."
                                        : ".");
}

}  // namespace

const std::vector<Wording>& Wordings() { return Registered(); }

WordingRegistration::WordingRegistration(Wording wording) {
  Registered().push_back(std::move(wording));
}

void Explain(proto::Report& report) {
  for (Finding& finding : *report.mutable_findings()) {
    const Wording* wording = WordingOf(finding.kind(), SourceOf(report));
    if (wording == nullptr) wording = WordingOf(finding.kind(), Source::kAny);
    if (wording == nullptr) {
      finding.set_summary("a finding of a kind that needs a newer rankwatch");
      continue;
    }
    if (wording->has_facts && !wording->has_facts(finding)) continue;
    finding.clear_explanation();
    ExplainNotes(finding);
    ExplainPaths(finding);
    wording->describe(finding);
    if (finding.of_first_attempt())
      finding.set_summary("in the first attempt, " + finding.summary());
    const bool offer_repair = SourceOf(report) == Source::kAny && !report.repairs() &&
                              finding.severity() == Finding::ERROR;
    Advise(wording->rules, offer_repair, finding);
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
    if (first_error && IsMismatch(finding) && report.has_last_update() && report.stopped()) {
      finding.add_explanation(UpdateSentence(report.last_update(), finding));
    }
  }
}

}  // namespace rankwatch
