#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

bool Vanished(const Finding& finding) { return !finding.more_silent().empty(); }

bool BlamesAbsence(const Finding& finding) {
  return !finding.culprits().empty() && finding.basis() == Finding::FAR_END;
}

bool WaitApart(const Finding& finding) {
  return absl::c_any_of(finding.waits(), [&](const proto::ShownWait& wait) {
    return wait.call().site().id() != finding.waits(0).call().site().id();
  });
}

void DescribeStallInStacks(Finding& finding) {
  const std::string wait = RanksDo(Waiters(finding), "waits", "wait");
  if (Vanished(finding)) {
    finding.set_summary(
        absl::StrCat(wait, ", and ", RanksDo(finding.culprits(), "has", "have"), " no process"));
  } else if (BlamesAbsence(finding)) {
    finding.set_summary(
        absl::StrCat(wait, ", and ", RanksDo(finding.culprits(), "is", "are"), " in no call"));
  } else if (!finding.culprits().empty()) {
    finding.set_summary(absl::StrCat(RanksDo(finding.culprits(), "waits", "wait"),
                                     " at another line than the rest"));
  } else {
    finding.set_summary(absl::StrCat(wait, WaitApart(finding) ? " at different lines" : "",
                                     ", and the stacks do not show for whom"));
  }
  finding.add_explanation(absl::StrCat("The waits did not move in the ",
                                       TimePhrase(finding.seconds()),
                                       " that they were watched. That is no proof of a hang, "
                                       "and\na longer step looks the same: --for watches longer."));
}

Rules SightRules() {
  return {
      {"process_gone", {Vanished}, {"read the end of that rank's output, and dmesg on this host."}},
      {"waits_apart",
       {Not(BlamesAbsence), WaitApart},
       {"look between these lines for a branch, a loop count or an early exit that differs "
        "between\n"
        "the ranks. Under `rankwatch run` the report shows the first call that differs."}},
      {"waits_together",
       {Not(BlamesAbsence)},
       {"inspect the job's other machines, if it has any. Otherwise run it under `rankwatch run`,\n"
        "which tells calls that differ in size or key from a fault of the transport."}},
  };
}

// Two of those rules name a flag of a watched job's.
Rules UnwatchedCodeRules() {
  return ObstacleRules() +
         Rules{{"elsewhere",
                {},
                {"if the work in the stack is not meant to take this long, that is where "
                 "it is stuck."}}};
}

const WordingRegistration kStallWordingOfStacks({
    .kinds = {Finding::STALL},
    .has_facts = [](const Finding& finding) { return !finding.waits().empty(); },
    .describe = DescribeStallInStacks,
    .rules = SightRules() + UnwatchedCodeRules(),
    .source = Source::kStacks,
});

const WordingRegistration kNoProgressWordingOfStacks({
    .kinds = {Finding::NO_PROGRESS},
    .describe =
        [](Finding& finding) {
          finding.set_summary(absl::StrCat("no rank moved in ", TimePhrase(finding.seconds()),
                                           ", and none is in a call"));
        },
    .rules = UnwatchedCodeRules(),
    .source = Source::kStacks,
});

}  // namespace
}  // namespace rankwatch
