#include "watchdog/report/layout/checks_text.h"

#include <array>
#include <string_view>

#include "absl/strings/str_format.h"

namespace rankwatch {
namespace {

using proto::Check;

struct Label {
  std::string_view text, style;
};

// By outcome.
constexpr Label kLabels[Check::Outcome_ARRAYSIZE] = {
    {"not checked", kDim}, {"ok", kGreen}, {"warning", kYellow}, {"error", kRed}};

}  // namespace

std::string RenderDiagnosis(const proto::Diagnosis& diagnosis, Colour colour) {
  Page page(colour);
  std::array<int, Check::Outcome_ARRAYSIZE> counts = {};
  for (const Check& check : diagnosis.checks()) {
    const Label& label = kLabels[check.outcome()];
    ++counts[check.outcome()];
    page.Add(absl::StrFormat("%-13s", label.text), label.style)
        .Add(absl::StrFormat("%-15s", check.name()), kBold)
        .Add(check.summary())
        .EndLine();
    if (check.fix().empty()) continue;
    page.Add(
            absl::StrFormat("%28s", check.outcome() == Check::NOT_CHECKED ? "to check: " : "fix: "),
            kGreen)
        .Add(check.fix())
        .EndLine();
  }
  page.EndParagraph()
      .Add(absl::StrFormat("%s: %s, %s, %d ok and %d not checked.", diagnosis.host(),
                           Count(counts[Check::ERROR], "error"),
                           Count(counts[Check::WARNING], "warning"), counts[Check::OK],
                           counts[Check::NOT_CHECKED]))
      .EndLine();
  return page.text();
}

std::string FailedCheckSentence(const proto::FailedCheck& failed) {
  return absl::StrFormat(
      "On %s: %s.",
      failed.ranks().empty() ? "a rank that has not joined" : RanksPhrase(failed.ranks()),
      failed.check().summary());
}

void AddFailedChecks(const proto::Finding& finding, Page& page) {
  if (finding.failed_checks().empty()) return;
  page.Add("  ").Add("Also found, and perhaps not the cause:", kBold).EndLine();
  for (const proto::FailedCheck& failed : finding.failed_checks()) {
    page.Add("    ").Add(FailedCheckSentence(failed)).EndLine();
    page.Add("      ").Add(Capitalised(failed.check().fix()) + ".", kDim).EndLine();
  }
  page.EndParagraph();
}

}  // namespace rankwatch
