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

// What dumps can show of a culprit.
enum Absence { kNoDump, kOnGpu, kOnHost };
constexpr struct {
  std::string_view one, many, fix;
} kAbsences[] = {
    {"left no dump, and the others were waiting for it.",
     "left no dump, and the others were waiting for them.",
     "give `analyze` the job's log too. A rank writes no dump if it is killed, and\n"
     "may write none if it is alive and in no call. If its host has one, add it."},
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

const WordingRegistration kStallWordingOfDumps({
    .kinds = {Finding::STALL},
    .has_facts = [](const Finding& finding) { return !finding.culprits().empty(); },
    .describe = DescribeStallInDumps,
    .rules = {{.cause = "absent_in_dumps", .compose = AbsenceAdvice}},
    .source = Source::kDumps,
});

}  // namespace
}  // namespace rankwatch
