#include "watchdog/analysis/findings/hang_detector.h"

#include <cstdint>
#include <set>

#include "absl/time/time.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch {

using proto::Finding;

void HangDetector::Complete(Finding& finding, std::set<uint64_t> processes, absl::Time began,
                            absl::Duration length, absl::Time now) {
  std::erase_if(processes, [&](uint64_t process) { return job_.life(process).exit.has_value(); });
  while (processes.size() > StackCollector::kMaxAskedAtOnce) processes.erase(--processes.end());
  finding.set_retry_can_help(!finding.cycle());
  if (job_.policy.post_mortem) {
    if (finding.cycle()) finding.set_kind(Finding::DEADLOCK);
    finding.set_severity(Finding::ERROR);
    finding.set_settled(true);
    return stacks_.Show(processes, absl::InfinitePast(), job_.processes, finding);
  }
  finding.set_seconds(absl::ToDoubleSeconds(length));
  finding.set_settled(stacks_.Collect(processes, began - kStackAge, now));

  // The stacks of an error show where the ranks were when they were stopped.
  const absl::Duration overdue = length - job_.policy.timeout - job_.lag;
  if (TraitsOf(finding.kind()).error != KindTraits::kIfNamed && overdue >= absl::ZeroDuration() &&
      stacks_.Collect(processes, now - overdue - kStackAge, now)) {
    finding.set_severity(Finding::ERROR);
    finding.set_settled(true);
  }
  stacks_.Show(processes, began - kStackAge, job_.processes, finding);
  if (finding.cycle()) return;
  stacks_.ShowFailedChecks(processes, began - kStackAge, job_.processes, finding);
}

}  // namespace rankwatch
