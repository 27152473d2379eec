#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::ShownWait;

bool WaitsForGpu(const Finding& finding) {
  return absl::c_any_of(finding.waits(), [&](const ShownWait& wait) {
    return absl::c_linear_search(wait.not_started(), finding.culprits(0));
  });
}

bool WaitsForUnseenRank(const Finding& finding) {
  return WaitsIn(proto::CONNECT)(finding) &&
         absl::c_any_of(finding.culprit_locations(), [](const auto& at) { return at.pid() == 0; });
}

void DescribeStall(Finding& finding) {
  if (finding.cycle()) {
    finding.set_summary(CyclePhrase(finding));
    return finding.add_explanation(
        "This is a deadlock, unless another thread or stream breaks the cycle.");
  }
  std::vector<int> waiters = Waiters(finding);
  std::erase_if(waiters, [&](int rank) { return absl::c_binary_search(finding.culprits(), rank); });
  const bool gave_up = finding.leaves_job_running();
  finding.set_summary(
      absl::StrCat(gave_up ? RanksPhrase(waiters) + " gave up after waiting "
                           : RanksDo(waiters, "has waited ", "have waited "),
                   TimePhrase(finding.seconds()), " for ",
                   WaitsForGpu(finding) ? "the GPU of " : "", RanksPhrase(finding.culprits()),
                   WaitsIn(proto::CONNECT)(finding) ? " to join" : "", AtStep(finding)));
  if (WaitsForGpu(finding)) {
    finding.add_explanation(
        "The call has been made there, but earlier work on its stream has not ended.");
  } else if (WaitsForUnseenRank(finding)) {
    finding.add_explanation(
        "No process in sight has said that it is that rank. It may be starting, be on a machine\n"
        "with no agent, or never have been started.");
  }
}

Rules StallRules() {
  return {
      {"gpu_stuck",
       {WaitsForGpu},
       {"look for a kernel that never ends, or a stream that waits for another. Check the GPU\n"
        "with nvidia-smi, and for Xid errors in dmesg."}},
      {"rank_never_started",
       {WaitsForUnseenRank},
       {"check that the launcher starts as many ranks as the job expects, and that each makes\n"
        "the communicator with the same address or id."}},
  };
}

const WordingRegistration kStallWording({
    .kinds = {Finding::STALL},
    .has_facts = [](const Finding& finding) { return !finding.culprits().empty(); },
    .describe = DescribeStall,
    .rules = When(&Finding::cycle, CycleRules()) + StallRules() + OwnCodeRules(),
});

}  // namespace
}  // namespace rankwatch
