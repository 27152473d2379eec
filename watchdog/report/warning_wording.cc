#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "watchdog/report/kinds.h"
#include "watchdog/report/phrases.h"

namespace rankwatch {

using proto::Finding;

namespace {

std::string GpuPhrase(const Finding& finding) {
  if (finding.culprit_locations_size() != 1) return "their GPUs";
  const proto::RankLocation& at = finding.culprit_locations(0);
  return at.has_gpu() ? absl::StrCat("GPU ", at.gpu(), " of ", at.host()) : "its GPU";
}

}  // namespace

void ExplainStraggler(Finding& finding) {
  const proto::TimeSplit& slow = finding.times(0);
  const proto::TimeSplit& peer = *finding.times().rbegin();
  const double loading_ms = slow.loading_ms() - peer.loading_ms();
  const double compute_ms = slow.compute_ms() - peer.compute_ms();
  const auto say = [&](const std::string& where, const char* advice) {
    finding.set_summary(absl::StrFormat("%s the others waiting about %.0f ms a step, mostly in %s",
                                        RanksDo(finding.culprits(), "keeps", "keep"),
                                        loading_ms + compute_ms, where));
    finding.set_advice(advice);
  };
  finding.add_explanation(
      absl::StrCat("These are medians of recent steps; rank ", peer.rank(), " is a typical peer."));
  if (loading_ms > compute_ms) {
    say("data loading",
        "the disk or the CPU is the limit, not the GPU. Check where the rank's data is stored, "
        "how\n"
        "large its samples are, and whether its loader has enough workers and cores.");
  } else if (!slow.has_gpu_ms()) {
    say("compute",
        "check whether the rank gets larger batches, shares its GPU or its cores, or is throttled\n"
        "(nvidia-smi -q -d PERFORMANCE).");
  } else if (slow.gpu_ms() - peer.gpu_ms() >= compute_ms / 2) {
    say("compute on " + GpuPhrase(finding),
        "the host is ahead, and the GPU is the limit. Check whether the rank gets larger batches, "
        "or\n"
        "its GPU is shared or throttled (nvidia-smi -q -d PERFORMANCE).");
  } else {
    say("compute on the host",
        "the GPU waits for its host. Check what this rank alone does between its kernels, such as\n"
        "logging or preparing data, and whether it shares its cores.");
  }
}

void ExplainNonFinite(Finding& finding) {
  finding.set_summary(absl::StrCat(
      RanksPhrase(finding.culprits()), " put NaN or infinity into ",
      finding.subject().empty() ? "a sum over ranks" : finding.subject(), AtStep(finding)));
  finding.add_explanation("Every rank then gets it as the result.");
  finding.set_advice(
      "look at that step's batch: the mean of no elements is NaN. To keep such a value out of "
      "what\n"
      "is logged, use rankwatch.reduce_dict(values, skip_non_finite=True).");
}

void ExplainWrongDevice(Finding& finding) {
  if (finding.subject().empty()) {
    finding.set_summary(
        absl::StrCat(RanksPhrase(finding.culprits()), " of one communicator share a GPU"));
    finding.set_advice(
        "choose each rank's GPU before it connects: torch.cuda.set_device(local_rank), or\n"
        "cudaSetDevice. NCCL refuses two ranks on one GPU.");
    return;
  }
  finding.set_summary(absl::StrCat(RanksDo(finding.culprits(), "gives", "give"),
                                   " a CPU tensor to a group that takes only GPU tensors",
                                   AtStep(finding)));
  finding.set_advice(
      "move the tensor to the rank's GPU, or give the group a backend for each kind:\n"
      "init_process_group(\"cpu:gloo,cuda:nccl\").");
}

}  // namespace rankwatch
