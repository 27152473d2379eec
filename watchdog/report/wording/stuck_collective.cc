#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::ShownWait;

void DescribeStuckCollective(Finding& finding) {
  const ShownWait& wait = finding.waits(0);
  const proto::Operation operation = wait.call().signature().operation();
  finding.set_summary(absl::StrCat(
      operation == proto::CONNECT ? "every rank has come to connect" : "every rank has made the ",
      operation == proto::CONNECT ? "" : NameOf(operation), AtStep(finding),
      ", and it has not finished in ", TimePhrase(finding.seconds())));
  finding.add_explanation("The calls agree, so the trouble is in the transport or the hardware.");
}

void DescribeStuckCollectiveInDumps(Finding& finding) {
  finding.set_summary(absl::StrCat("every rank had made the ",
                                   NameOf(finding.waits(0).call().signature().operation()),
                                   ", and it had not finished"));
  finding.add_explanation(
      "The calls agree as far as dumps show, so suspect the transport or the hardware.");
  finding.add_explanation(
      "Dumps hold no roots or splits, and one taken from a running job looks like this too.");
}

void DescribeStuckCollectiveInLogs(Finding& finding) {
  finding.set_summary("every rank in the log timed out in the same " +
                      NameOf(finding.waits(0).call().signature().operation()));
  finding.add_explanation(
      "If the job has more ranks than these, the cause may be in their logs. If not, the calls\n"
      "agree in number, operation and size, so suspect the transport or the hardware.");
}

Rules TransportRules() {
  return {
      {"transport",
       {},
       {"run with NCCL_DEBUG=INFO, and try each of these:",
        "NCCL_P2P_DISABLE=1. If that helps, P2P is broken: turn ACS off and set the IOMMU to\n"
        "pass-through.",
        "NCCL_SHM_DISABLE=1. If that helps, give /dev/shm more room (docker run --shm-size).",
        "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME set to a network interface that every node\n"
        "reaches, with no firewall between them."}},
  };
}

const WordingRegistration kStuckWording({
    .kinds = {Finding::STUCK_COLLECTIVE},
    .has_facts = [](const Finding& finding) { return !finding.waits().empty(); },
    .describe = DescribeStuckCollective,
    .rules = TransportRules(),
});

const WordingRegistration kStuckWordingOfDumps({
    .kinds = {Finding::STUCK_COLLECTIVE},
    .has_facts = [](const Finding& finding) { return !finding.waits().empty(); },
    .describe = DescribeStuckCollectiveInDumps,
    .rules = TransportRules(),
    .source = Source::kDumps,
});

const WordingRegistration kStuckWordingOfLogs({
    .kinds = {Finding::STUCK_COLLECTIVE},
    .has_facts = [](const Finding& finding) { return !finding.waits().empty(); },
    .describe = DescribeStuckCollectiveInLogs,
    .rules = TransportRules(),
    .source = Source::kLogs,
});

}  // namespace
}  // namespace rankwatch
