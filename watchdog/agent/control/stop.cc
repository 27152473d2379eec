#include "watchdog/agent/control/stop.h"

#include <algorithm>
#include <csignal>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

// A handler in Python does not run at all while its thread is blocked in a collective.
constexpr absl::Duration kHandlerTime = absl::Seconds(3);
constexpr absl::Duration kLookInterval = absl::Milliseconds(50);
// Other agents that have nothing to save say so sooner than this.
constexpr absl::Duration kQuietWait = absl::Seconds(2);
constexpr absl::Duration kKillTime = absl::Seconds(15);

class Stop {
 public:
  explicit Stop(const StopPlan& plan) : plan_(plan), grace_(plan.grace) {}

  StopOutcome Run() {
    AwaitCheckpoints([this] { return AllHaveSaved(); });
    if (plan_.terminate_first && grace_ > absl::ZeroDuration()) {
      for (const ProcessId& rank : plan_.ranks) rank.Signal(SIGTERM);
      for (const ProcessId& rank : plan_.ranks) rank.Signal(SIGCONT);
      AwaitCheckpoints([this, end = absl::Now() + kHandlerTime] {
        return absl::Now() >= end || absl::c_none_of(plan_.ranks, std::mem_fn(&ProcessId::Running));
      });
    }
    // A rank that outlived a peer by a moment would raise an error and run its handlers.
    for (const ProcessId& process : processes_) process.Signal(SIGSTOP);
    for (const ProcessId& process : processes_) process.Signal(SIGKILL);
    for (const absl::Time end = absl::Now() + kKillTime;
         !processes_.empty() && absl::Now() < end;) {
      plan_.pause();
      std::erase_if(processes_, std::not_fn(&ProcessId::Running));
    }
    return {cut_off_, processes_};
  }

 private:
  // Workers would be hard to find once their ranks have gone.
  void AddWorkers() {
    for (const ProcessId& rank : plan_.ranks) {
      std::vector<ProcessId> found =
          rank.Running() ? Workers(rank.pid, plan_.spared) : std::vector<ProcessId>();
      found.insert(found.begin(), rank);
      for (const ProcessId& process : found) {
        if (!absl::c_linear_search(processes_, process)) processes_.push_back(process);
      }
    }
  }

  // Nothing if no process is saving.
  std::optional<std::vector<std::string>> BeingWritten(absl::Time now) {
    std::optional<std::vector<std::string>> all;
    for (const ProcessId& process : processes_) {
      const auto files = checkpoints_.BeingWritten(process, plan_.saving(process), now);
      if (!files) continue;
      if (!all) all.emplace();
      for (const std::string& file : *files) all->push_back(Printable(file));
    }
    return all;
  }

  bool AllHaveSaved() {
    if (plan_.all_have_saved()) return true;
    if (absl::Now() - start_ >= kQuietWait) SayOnce("the ranks of other agents to finish saving");
    return false;
  }

  void SayOnce(std::string_view awaited) {
    if (std::exchange(said_, true)) return;
    plan_.say(absl::StrCat("the job is to be stopped; waiting up to ",
                           absl::FormatDuration(plan_.grace), " for ", awaited));
  }

  // Returns once no checkpoint is being written here and then `done` holds, or the grace is over.
  void AwaitCheckpoints(absl::FunctionRef<bool()> done) {
    const absl::Time deadline = absl::Now() + grace_;
    for (absl::Time now = absl::Now(); true; now = absl::Now()) {
      AddWorkers();
      const std::optional<std::vector<std::string>> files = BeingWritten(now);
      grace_ = std::max(deadline - now, absl::ZeroDuration());
      if (!files && done()) return;
      const bool named = files && !files->empty();
      if (now >= deadline) {
        if (!named) return;
        cut_off_ = *files;
        return plan_.say(absl::StrCat(absl::StrJoin(cut_off_, ", "),
                                      cut_off_.size() == 1 ? " was" : " were",
                                      " still being written after --grace, and may be cut off"));
      }
      if (named) SayOnce(files->back() + " to be written");
      while (absl::Now() < now + kLookInterval) plan_.pause();
    }
  }

  const StopPlan& plan_;
  const absl::Time start_ = absl::Now();
  absl::Duration grace_;  // What is left of it.
  std::vector<ProcessId> processes_;
  Checkpoints checkpoints_;
  std::vector<std::string> cut_off_;
  bool said_ = false;
};

}  // namespace

StopOutcome StopRanks(const StopPlan& plan) { return Stop(plan).Run(); }

}  // namespace rankwatch
