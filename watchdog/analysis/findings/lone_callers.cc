#include "watchdog/analysis/findings/lone_callers.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/calls/parting.h"
#include "watchdog/wire/calls.h"

namespace rankwatch {

void BlameLoneCallers(const JobModel& job, proto::Finding& finding) {
  const int size = job.processes.world_size();
  std::vector<proto::Branch> tests;
  for (const proto::ShownWait& wait : finding.waits()) {
    std::optional<proto::Branch> test = RankTestBefore(wait.call().site());
    if (!test || IsTransfer(wait.call().signature()) || wait.absent().empty() ||
        wait.ranks_size() + wait.absent_size() != size) {
      continue;
    }
    *test->mutable_ranks() = wait.ranks();
    tests.push_back(*std::move(test));
  }
  if (tests.size() != 1) return;

  const auto in_job = [&](uint64_t process) {
    return job.connected.Together(process, finding.witness());
  };
  finding.clear_culprit_locations();
  for (const auto& [rank, who] : job.processes.GuessRanks(size, in_job)) {
    if (!absl::c_binary_search(tests[0].ranks(), rank)) continue;
    *finding.add_culprit_locations() = job.processes.Locate(who);
  }
  finding.clear_notes();
  finding.set_basis(proto::Finding::OWN_PATH);
  finding.set_retry_can_help(false);
  *finding.add_branches() = std::move(tests[0]);
}

}  // namespace rankwatch
