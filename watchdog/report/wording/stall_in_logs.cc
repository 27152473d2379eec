#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::ShownWait;

bool HasCulprits(const Finding& finding) { return !finding.culprits().empty(); }

// The wait that a culprit is itself in, or else the one that it has not come to.
const ShownWait& WaitAtTheFarEnd(const Finding& finding) {
  const auto wait = absl::c_find_if(finding.waits(), [&](const ShownWait& each) {
    return absl::c_binary_search(
        each.state() == proto::Wait::OVERTAKEN ? each.ranks() : each.absent(), finding.culprits(0));
  });
  return wait != finding.waits().end() ? *wait : finding.waits(0);
}

bool WasOvertaken(const Finding& finding) {
  return HasCulprits(finding) && WaitAtTheFarEnd(finding).state() == proto::Wait::OVERTAKEN;
}

void DescribeStallInLogs(Finding& finding) {
  const std::string timed_out =
      absl::StrCat(RanksPhrase(Waiters(finding)), " timed out",
                   finding.seconds() > 0 ? " after " + TimePhrase(finding.seconds()) : "");
  if (!HasCulprits(finding)) {
    finding.set_summary(timed_out + ", and the log does not show who was awaited");
    finding.add_explanation(
        finding.more_silent().empty()
            ? "The rank that the others waited for may be in another machine's log."
            : absl::StrCat("There is no timeout of ", RanksPhrase(finding.more_silent()),
                           ". That blames nobody: a rank may be ended before its own\ntimeout, or "
                           "write to another file."));
  } else if (!finding.more_silent().empty()) {
    finding.set_summary(
        absl::StrCat(timed_out, ", and ", RanksPhrase(finding.culprits()), " did not"));
    finding.add_explanation(
        "A rank that is in the call times out too, so one that does not has probably never made "
        "it.");
  } else {
    const proto::ShownCall& call = WaitAtTheFarEnd(finding).call();
    const std::string name =
        absl::StrCat(NameOf(call.signature().operation()), " #", call.sequence());
    finding.set_summary(WasOvertaken(finding)
                            ? absl::StrCat(RanksPhrase(finding.culprits()), " timed out in ", name,
                                           ", which the other members had finished")
                            : absl::StrCat(RanksPhrase(finding.culprits()), " never made ", name,
                                           ", and ", timed_out));
  }
  if (!finding.exits().empty()) {
    finding.add_explanation(
        "A launcher's \"Root Cause\" is only the first process that it saw end.");
  }
}

const WordingRegistration kStallWordingOfLogs({
    .kinds = {Finding::STALL},
    .has_facts = [](const Finding& finding) { return !finding.waits().empty(); },
    .describe = DescribeStallInLogs,
    .rules =
        {{"overtaken_in_logs",
          {WasOvertaken},
          {"see whether that rank passed a larger tensor than its peers. If not, check its GPU,\n"
           "and look for Xid errors in dmesg on its host."},
          Retry::kUnknown},
         {"absent_in_logs",
          {HasCulprits},
          {"look at what that rank does and the others do not: a data loader, a save, an\n"
           "evaluation, or a branch that skips a collective. Read its last lines of output."},
          Retry::kUnknown},
         {"timeouts_in_logs",
          {},
          {"give `analyze` the logs of all the job's machines, and any Flight Recorder dumps."},
          Retry::kUnknown}},
    .source = Source::kLogs,
});

}  // namespace
}  // namespace rankwatch
