#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

bool OfGradients(const Finding& finding) { return finding.subject().empty(); }

void DescribeNotAwaited(Finding& finding) {
  finding.set_summary(absl::StrCat(
      OfGradients(finding)
          ? RanksDo(finding.culprits(), "updates", "update") + " the weights"
          : absl::StrCat(RanksDo(finding.culprits(), "uses ", "use "), finding.subject()),
      " with no wait for an asynchronous collective", AtStep(finding)));
  finding.add_explanation(absl::StrCat("The call returns at once, so ",
                                       OfGradients(finding) ? "the gradients" : finding.subject(),
                                       " may not hold its result yet."));
}

const WordingRegistration kNotAwaitedWording({
    .kinds = {Finding::NOT_AWAITED},
    .describe = DescribeNotAwaited,
    .rules = {{"update_before_wait",
               {OfGradients},
               {"leave out async_op=True, or keep what each call returns, and before the update:",
                Code("for work in works: work.wait()")}},
              {"use_before_wait",
               {},
               {"leave out async_op=True, or keep what the call returns, and before the first use:",
                Code("work.wait()")}}},
});

}  // namespace
}  // namespace rankwatch
