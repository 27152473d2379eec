#include "watchdog/analysis/findings/lone_callers.h"

#include <cstdint>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "watchdog/analysis/calls/parting.h"
#include "watchdog/wire/calls.h"
#include "watchdog/wire/sites.h"

namespace rankwatch {
namespace {

void BlameOwnPath(const std::set<int>& ranks, const JobModel& job, proto::Finding& finding) {
  const auto in_job = [&](uint64_t process) {
    return job.connected.Together(process, finding.witness());
  };
  finding.clear_culprit_locations();
  for (const auto& [rank, who] : job.processes.GuessRanks(job.processes.world_size(), in_job)) {
    if (!ranks.contains(rank)) continue;
    *finding.add_culprit_locations() = job.processes.Locate(who);
  }
  finding.set_basis(proto::Finding::OWN_PATH);
}

}  // namespace

void BlameInterrupted(const JobModel& job, proto::Finding& finding) {
  std::set<int> interrupted, waiting;
  for (const proto::ShownWait& wait : finding.waits()) {
    waiting.insert(wait.ranks().begin(), wait.ranks().end());
    if (Interrupts(wait.call().site().path().context()))
      interrupted.insert(wait.ranks().begin(), wait.ranks().end());
  }
  if (!interrupted.empty() && interrupted != waiting) BlameOwnPath(interrupted, job, finding);
}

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

  BlameOwnPath({tests[0].ranks().begin(), tests[0].ranks().end()}, job, finding);
  finding.clear_notes();
  finding.set_retry_can_help(false);
  *finding.add_branches() = std::move(tests[0]);
}

}  // namespace rankwatch
