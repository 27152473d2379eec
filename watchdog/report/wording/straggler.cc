#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

std::string GpuPhrase(const Finding& finding) {
  if (finding.culprit_locations_size() != 1) return "their GPUs";
  const proto::RankLocation& at = finding.culprit_locations(0);
  return at.has_gpu() ? absl::StrCat("GPU ", at.gpu(), " of ", at.host()) : "its GPU";
}

// How much longer the slowest rank takes than a typical peer.
double Excess(const Finding& finding, double (proto::TimeSplit::*part)() const) {
  return (finding.times(0).*part)() - (*finding.times().rbegin().*part)();
}

bool SlowLoading(const Finding& finding) {
  return Excess(finding, &proto::TimeSplit::loading_ms) >
         Excess(finding, &proto::TimeSplit::compute_ms);
}

bool TimedOnGpu(const Finding& finding) { return finding.times(0).has_gpu_ms(); }

bool SlowGpu(const Finding& finding) {
  return Excess(finding, &proto::TimeSplit::gpu_ms) >=
         Excess(finding, &proto::TimeSplit::compute_ms) / 2;
}

void DescribeStraggler(Finding& finding) {
  const std::string where = SlowLoading(finding)   ? "data loading"
                            : !TimedOnGpu(finding) ? "compute"
                            : SlowGpu(finding)     ? "compute on " + GpuPhrase(finding)
                                                   : "compute on the host";
  const double ms = Excess(finding, &proto::TimeSplit::loading_ms) +
                    Excess(finding, &proto::TimeSplit::compute_ms);
  finding.set_summary(absl::StrFormat("%s the others waiting about %.0f ms a step, mostly in %s",
                                      RanksDo(finding.culprits(), "keeps", "keep"), ms, where));
  finding.add_explanation(absl::StrCat("These are medians of recent steps; rank ",
                                       finding.times().rbegin()->rank(), " is a typical peer."));
}

Rules StragglerRules() {
  return {
      {"slow_loading",
       {SlowLoading},
       {"the disk or the CPU is the limit, not the GPU. Check where the rank's data is stored, "
        "how\n"
        "large its samples are, and whether its loader has enough workers and cores."}},
      {"slow_compute",
       {Not(TimedOnGpu)},
       {"check whether the rank gets larger batches, shares its GPU or its cores, or is throttled\n"
        "(nvidia-smi -q -d PERFORMANCE)."}},
      {"slow_gpu",
       {SlowGpu},
       {"the host is ahead, and the GPU is the limit. Check whether the rank gets larger batches, "
        "or\n"
        "its GPU is shared or throttled (nvidia-smi -q -d PERFORMANCE)."}},
      {"slow_host",
       {},
       {"the GPU waits for its host. Check what this rank alone does between its kernels, such as\n"
        "logging or preparing data, and whether it shares its cores."}},
  };
}

const WordingRegistration kStragglerWording({
    .kinds = {Finding::STRAGGLER},
    .has_facts = [](const Finding& finding) { return !finding.times().empty(); },
    .describe = DescribeStraggler,
    .rules = StragglerRules(),
});

}  // namespace
}  // namespace rankwatch
