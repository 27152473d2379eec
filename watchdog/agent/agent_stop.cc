// The part of Agent that acts on an error.

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/agent/agent.h"
#include "watchdog/agent/ras.h"
#include "watchdog/agent/stop.h"
#include "watchdog/agent/victims.h"

namespace rankwatch {
namespace {

using proto::Finding;

// A launcher prints much when its ranks die, and the finding should come after that.
constexpr absl::Duration kLauncherTime = absl::Seconds(3);

}  // namespace

bool Agent::Stops(const Finding& finding) const {
  // A job that is being preempted keeps the time that its scheduler gives it.
  if (finding.severity() != Finding::ERROR || !options_.stop_on.contains(finding.kind()) ||
      finding.leaves_job_running() || finding.resolved() || told_to_end_) {
    return false;
  }
  const proto::Kin* kin = known_.KinOf(finding);
  const auto is_new = [&](uint64_t process) { return !victims_.contains(process); };
  return !acted_on_.contains(finding.id()) ||
         (kin != nullptr && absl::c_any_of(kin->processes(), is_new));
}

const Finding* Agent::Fatal() const {
  const auto fatal =
      absl::c_find_if(report_.findings(), [&](const Finding& each) { return Stops(each); });
  return fatal == report_.findings().end() ? nullptr : &*fatal;
}

void Agent::Stop(const Finding& finding) {
  std::optional<proto::Kin> kin;
  if (const proto::Kin* known = known_.KinOf(finding)) kin = *known;
  // Ranks that are about to join by the second time are of whatever was started next.
  if (!acted_on_.insert(finding.id()).second && kin) kin->set_incomplete(false);
  const Victims victims = FindVictims(kin ? &*kin : nullptr, journals_,
                                      has_had_ranks_ ? std::nullopt : command_.process());
  if (kin) victims_.insert(kin->processes().begin(), kin->processes().end());
  victims_.insert(victims.ids.begin(), victims.ids.end());
  stop_at_ = absl::InfiniteFuture();
  // The ranks here may have failed by themselves, or been ended by the stop on another machine.
  if (victims.ranks.empty() && finding.kind() == Finding::RANK_EXITED) return;
  const bool after_a_wait = finding.sides().empty();

  stopping_ = stopped_ = true;
  AnnounceRanks();
  for (const uint64_t process : victims.ids) {
    proto::Event& event = unsent_.emplace_back();
    event.set_process(process);
    event.mutable_ending()->set_kind(proto::Ending::STOPPED);
  }
  Flush();
  ResolveSites();
  options_.tells_before_stop ? observer_.Found(Completed()) : observer_.Stopping(Completed());
  if (after_a_wait) ras_ = AskRas(victims.ranks);
  const StopOutcome outcome = StopRanks(
      {victims.ranks, victims.spared, after_a_wait, options_.grace,
       [this](const ProcessId& process) { return journals_.SavingOf(process); }, [this] { Turn(); },
       [this](const std::string& message) { observer_.Trouble(message); }});
  cut_off_.insert(cut_off_.end(), outcome.cut_off.begin(), outcome.cut_off.end());
  for (const ProcessId& survivor : outcome.survivors) {
    unkillable_ = true;
    unchecked_.insert(absl::StrCat("process ", survivor.pid, ", which could not be killed"));
    observer_.Trouble(absl::StrCat("process ", survivor.pid, " on ", HostName(),
                                   " could not be killed. It is stuck in the kernel, usually on a "
                                   "file system or a GPU driver; the node may need a restart"));
  }
  stopping_ = false;
  tell_at_ = absl::FromUnixNanos(MonotonicNs()) + kLauncherTime;
}

}  // namespace rankwatch
