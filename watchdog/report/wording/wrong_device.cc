#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

// Otherwise the subject is the kind of device that a tensor was on.
bool SharesGpu(const Finding& finding) { return finding.subject().empty(); }

void DescribeWrongDevice(Finding& finding) {
  if (SharesGpu(finding)) {
    finding.set_summary(
        absl::StrCat(RanksPhrase(finding.culprits()), " of one communicator share a GPU"));
    return;
  }
  finding.set_summary(absl::StrCat(RanksDo(finding.culprits(), "gives", "give"),
                                   " a CPU tensor to a group that takes only GPU tensors",
                                   AtStep(finding)));
}

Rules DeviceRules() {
  return {
      {"shared_gpu",
       {SharesGpu},
       {"choose each rank's GPU before it connects: torch.cuda.set_device(local_rank), or\n"
        "cudaSetDevice. NCCL refuses two ranks on one GPU."}},
      {"cpu_tensor",
       {},
       {"move the tensor to the rank's GPU, or give the group a backend for each kind:",
        "init_process_group(\"cpu:gloo,cuda:nccl\")."}},
  };
}

const WordingRegistration kDeviceWording({
    .kinds = {Finding::WRONG_DEVICE},
    .describe = DescribeWrongDevice,
    .rules = DeviceRules(),
});

}  // namespace
}  // namespace rankwatch
