#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/kinds.h"
#include "watchdog/report/phrases.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::ShownWait;

// The culprits, by what the dumps show of them.
struct Culprits {
  std::vector<int> without_dump, on_gpu, on_host;
};

Culprits Sort(const Finding& finding) {
  Culprits culprits;
  for (const int rank : finding.culprits()) {
    const bool on_gpu = absl::c_any_of(finding.waits(), [&](const ShownWait& wait) {
      return absl::c_binary_search(
          wait.state() == proto::Wait::OVERTAKEN ? wait.ranks() : wait.not_started(), rank);
    });
    (absl::c_binary_search(finding.more_silent(), rank) ? culprits.without_dump
     : on_gpu                                           ? culprits.on_gpu
                                                        : culprits.on_host)
        .push_back(rank);
  }
  return culprits;
}

void ExplainLastWait(Finding& finding) {
  const auto [without_dump, on_gpu, on_host] = Sort(finding);
  const bool only_gpu = std::ssize(on_gpu) == finding.culprits_size();
  finding.set_summary(absl::StrCat("the job was waiting for ",
                                   !only_gpu            ? ""
                                   : on_gpu.size() == 1 ? "the GPU of "
                                                        : "the GPUs of ",
                                   RanksPhrase(finding.culprits())));
  finding.clear_explanation();
  std::string advice;
  const auto add = [&](const std::vector<int>& ranks, std::string_view one, std::string_view many,
                       std::string_view fix) {
    if (ranks.empty()) return;
    finding.add_explanation(Capitalised(RanksDo(ranks, one, many)));
    absl::StrAppend(&advice, advice.empty() ? "for " : "\nFor ", RanksPhrase(ranks), ", ", fix);
  };
  add(without_dump, "left no dump, and the others were waiting for it.",
      "left no dump, and the others were waiting for them.",
      "read the end of the log, and dmesg on the host: a rank that crashes or is\n"
      "killed writes no dump. If there is one on that host, add it and run this again.");
  add(on_gpu, "had made its calls, but its GPU had stopped getting through them.",
      "had made their calls, but their GPUs had stopped getting through them.",
      "look for a CUDA error in the log, for Xid errors in dmesg, and for a kernel\n"
      "that never ends.");
  add(on_host, "had not made the call, and was waiting for no peer.",
      "had not made the call, and were waiting for no peer.",
      "look at the code after the last call: a data loader, a lock, an exception or\n"
      "a branch that skips a collective. Under `rankwatch run` the report shows the very line.");
  if (!finding.stacks().empty()) {
    finding.add_explanation("A stack is that of the rank's latest call, not of where it then was.");
  }
  finding.set_advice(advice);
}

}  // namespace

void ExplainFromDumps(Finding& finding) {
  switch (finding.kind()) {
    case Finding::STALL:
      return ExplainLastWait(finding);
    case Finding::DEADLOCK:
      return finding.clear_explanation();
    case Finding::STUCK_COLLECTIVE:
      finding.set_summary(absl::StrCat("every rank had made the ",
                                       NameOf(finding.waits(0).call().signature().operation()),
                                       ", and it had not finished"));
      finding.clear_explanation();
      finding.add_explanation(
          "The calls agree as far as dumps show, so suspect the transport or the hardware.");
      finding.add_explanation(
          "Dumps hold no roots or splits, and one taken from a running job looks like this too.");
      return;
    case Finding::LOST_CONTACT:
      finding.set_summary(RanksPhrase(finding.more_silent()) + " left no dump");
      finding.clear_explanation();
      finding.add_explanation(
          "The other dumps prove no fault. Under Gloo, a call that failed looks finished.");
      return finding.set_advice(
          "read the end of the missing ranks' logs: a rank that crashes or is killed writes no "
          "dump.");
    case Finding::SIZE_MISMATCH:
      if (LastCall(finding.sides(0)).signature().operation() != proto::ALL_TO_ALL) return;
      finding.add_explanation(
          "Dumps hold only each rank's totals, so with uneven splits any rank may be the wrong "
          "one.");
      return finding.set_advice("what a rank expects from a peer must be what that peer sends it.");
    default:
      return;
  }
}

}  // namespace rankwatch
