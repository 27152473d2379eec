#include "watchdog/agent/stop.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "watchdog/agent/checkpoints.h"

namespace rankwatch {
namespace {

// A handler in Python does not run at all while its thread is blocked in a collective.
constexpr absl::Duration kHandlerTime = absl::Seconds(3);
constexpr absl::Duration kLookInterval = absl::Milliseconds(50);

// Adds the ranks and their descendants, which would be hard to find once the ranks have gone.
void AddFamilies(const std::vector<ProcessId>& ranks, std::vector<ProcessId>& processes) {
  for (const ProcessId& rank : ranks) {
    std::vector<ProcessId> family =
        rank.Running() ? Descendants(rank.pid) : std::vector<ProcessId>();
    family.insert(family.begin(), rank);
    for (const ProcessId& process : family) {
      // A rank may have started this agent.
      if (process.pid == getpid() || absl::c_linear_search(processes, process)) continue;
      processes.push_back(process);
    }
  }
}

}  // namespace

void StopRanks(const StopPlan& plan) {
  std::vector<ProcessId> processes;
  Checkpoints checkpoints;
  absl::Duration grace = plan.grace;
  bool said = false;
  // Returns once no checkpoint is being written and the ranks have had until `soonest` to end.
  const auto await = [&](absl::Time soonest) {
    const absl::Time deadline = absl::Now() + grace;
    for (absl::Time now = absl::Now(); true; now = absl::Now()) {
      AddFamilies(plan.ranks, processes);
      const std::optional<std::string> path = checkpoints.BeingWritten(processes, now);
      grace = std::max(deadline - now, absl::ZeroDuration());
      if (!path &&
          (now >= soonest || absl::c_none_of(plan.ranks, std::mem_fn(&ProcessId::Running)))) {
        return;
      }
      if (now >= deadline) {
        if (path)
          plan.say(
              absl::StrCat(*path, " was still being written after --grace, and may be cut off"));
        return;
      }
      if (path && !std::exchange(said, true)) {
        plan.say(absl::StrCat("the job is to be stopped; waiting up to ",
                              absl::FormatDuration(plan.grace), " for ", *path, " to be written"));
      }
      while (absl::Now() < now + kLookInterval) plan.pause();
    }
  };

  await(absl::InfinitePast());
  if (plan.terminate_first && grace > absl::ZeroDuration()) {
    for (const ProcessId& rank : plan.ranks) rank.Signal(SIGTERM);
    for (const ProcessId& rank : plan.ranks) rank.Signal(SIGCONT);
    await(absl::Now() + kHandlerTime);
  }
  // A rank that outlived a peer by a moment would raise an error and run its handlers.
  for (const ProcessId& process : processes) process.Signal(SIGSTOP);
  for (const ProcessId& process : processes) process.Signal(SIGKILL);
}

}  // namespace rankwatch
