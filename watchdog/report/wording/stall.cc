#include <map>
#include <string_view>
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

// What dumps can show of a culprit.
enum Absence { kNoDump, kOnGpu, kOnHost };
constexpr struct {
  std::string_view one, many, fix;
} kAbsences[] = {
    {"left no dump, and the others were waiting for it.",
     "left no dump, and the others were waiting for them.",
     "read the end of the log, and dmesg on the host: a rank that crashes or is\n"
     "killed writes no dump. If there is one on that host, add it and run this again."},
    {"had made its calls, but its GPU had stopped getting through them.",
     "had made their calls, but their GPUs had stopped getting through them.",
     "look for a CUDA error in the log, for Xid errors in dmesg, and for a kernel\n"
     "that never ends."},
    {"had not made the call, and was waiting for no peer.",
     "had not made the call, and were waiting for no peer.",
     "look at the code after the last call: a data loader, a lock, an exception or\n"
     "a branch that skips a collective. Under `rankwatch run` the report shows the very line."},
};

std::map<Absence, std::vector<int>> CulpritsByAbsence(const Finding& finding) {
  std::map<Absence, std::vector<int>> culprits;
  for (const int rank : finding.culprits()) {
    const bool on_gpu = absl::c_any_of(finding.waits(), [&](const ShownWait& wait) {
      return absl::c_binary_search(
          wait.state() == proto::Wait::OVERTAKEN ? wait.ranks() : wait.not_started(), rank);
    });
    const bool no_dump = absl::c_binary_search(finding.more_silent(), rank);
    culprits[no_dump ? kNoDump : on_gpu ? kOnGpu : kOnHost].push_back(rank);
  }
  return culprits;
}

void DescribeStallInDumps(Finding& finding) {
  const std::map<Absence, std::vector<int>> culprits = CulpritsByAbsence(finding);
  const bool only_gpus = culprits.size() == 1 && culprits.contains(kOnGpu);
  const char* gpus = finding.culprits_size() == 1 ? "the GPU of " : "the GPUs of ";
  finding.set_summary(absl::StrCat("the job was waiting for ", only_gpus ? gpus : "",
                                   RanksPhrase(finding.culprits())));
  for (const auto& [absence, ranks] : culprits) {
    finding.add_explanation(
        Capitalised(RanksDo(ranks, kAbsences[absence].one, kAbsences[absence].many)));
  }
  if (!finding.stacks().empty()) {
    finding.add_explanation("A stack is that of the rank's latest call, not of where it then was.");
  }
}

Advice AbsenceAdvice(const Finding& finding) {
  Advice advice;
  for (const auto& [absence, ranks] : CulpritsByAbsence(finding)) {
    advice.emplace_back(absl::StrCat(advice.empty() ? "for " : "For ", RanksPhrase(ranks), ", ",
                                     kAbsences[absence].fix),
                        /*code=*/false);
  }
  return advice;
}

const WordingRegistration kStallWording({
    .kinds = {Finding::STALL},
    .has_facts = [](const Finding& finding) { return !finding.culprits().empty(); },
    .describe = DescribeStall,
    .rules = When(&Finding::cycle, CycleRules()) + StallRules() + OwnCodeRules(),
    .describe_dumps = DescribeStallInDumps,
    .dump_rules = {{.cause = "absent_in_dumps", .compose = AbsenceAdvice}},
});

}  // namespace
}  // namespace rankwatch
