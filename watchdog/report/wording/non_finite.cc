#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

void DescribeNonFinite(Finding& finding) {
  finding.set_summary(absl::StrCat(
      RanksPhrase(finding.culprits()), " put NaN or infinity into ",
      finding.subject().empty() ? "a sum over ranks" : finding.subject(), AtStep(finding)));
  finding.add_explanation("Every rank then gets it as the result.");
}

const WordingRegistration kNonFiniteWording({
    .kinds = {Finding::NON_FINITE},
    .describe = DescribeNonFinite,
    .rules = {{"non_finite_value",
               {},
               {"look at that step's batch: the mean of no elements is NaN. To keep such a value "
                "out of what\n"
                "is logged, use rankwatch.reduce_dict(values, skip_non_finite=True)."}}},
});

}  // namespace
}  // namespace rankwatch
