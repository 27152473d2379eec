#include "watchdog/analysis/findings/exit_causes.h"

#include <algorithm>
#include <csignal>
#include <optional>
#include <set>
#include <tuple>
#include <vector>

#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "watchdog/analysis/ranks/ends.h"

namespace rankwatch {
namespace {

// A peer's connection closes a moment before its exit is seen.
constexpr absl::Duration kNoticeTime = absl::Milliseconds(200);

// Ranks that end this close together end together.
constexpr absl::Duration kMoment = absl::Seconds(1);

}  // namespace

std::vector<Participant> AwaitedBy(const Edge& edge, const JobModel& job) {
  std::vector<Participant> ranks;
  for (const Missing& missing : edge.need->missing) {
    if (!missing.guessed) ranks.push_back(missing.who);
  }
  for (const Participant who : edge.held() ? edge.need->present : std::vector<Participant>()) {
    const Life& life = job.life(who.process);
    if (life.gone() && !EndedWell(life) && who != edge.who) ranks.push_back(who);
  }
  return ranks;
}

std::set<Participant> ExitCauses(const JobModel& job, const std::set<Participant>& gone,
                                 const Edges& waiting, const Edges& failed) {
  const auto life = [&](Participant who) -> const Life& { return job.life(who.process); };
  std::set<Participant> missed;
  std::set<const Need*> needs;
  for (const Edge* edge : waiting) {
    if (!needs.insert(edge->need).second) continue;
    for (const Participant who : AwaitedBy(*edge, job)) missed.insert(who);
  }
  for (const Edge* edge : failed) {
    const Life& waiter = life(edge->who);
    const absl::Time failed_at = waiter.failed_wait ? waiter.failed_at : waiter.ended_at;
    const bool timed_out =
        waiter.raised && (absl::StrContainsIgnoreCase(waiter.raised->text(), "timed out") ||
                          absl::StrContainsIgnoreCase(waiter.raised->text(), "timeout"));
    if (!needs.insert(edge->need).second) continue;
    for (const Participant who : AwaitedBy(*edge, job)) {
      // A rank that its launcher ended after a peer had given up on it was alive until then.
      const bool aborted_first = AbortedInWait(waiter) && life(who).ended_at >= waiter.ended_at;
      const bool outlived =
          life(who).gone() && HowItEnded(life(who)) == End::kTerminated &&
          (timed_out || aborted_first || life(who).ended_at > failed_at + kNoticeTime);
      if (!outlived) missed.insert(who);
    }
  }

  absl::Time first_terminated = absl::InfiniteFuture();
  bool others_suffered = false;
  for (const Participant who : gone) {
    const End end = HowItEnded(life(who));
    if (end == End::kTerminated) first_terminated = std::min(first_terminated, life(who).ended_at);
    others_suffered |= end == End::kTerminated || end == End::kFollowed;
  }

  // The lower the grade, the better the rank's end explains the others'.
  std::optional<std::tuple<int, absl::Time, Participant>> first;
  for (const Participant who : gone) {
    const End end = HowItEnded(life(who));
    // A launcher kills a rank that has ignored its SIGTERM for a while.
    const bool finished_off = life(who).exit && life(who).exit->signal() == SIGKILL &&
                              life(who).ended_at > first_terminated + kWaitTime;
    int grade = 0;
    if (end == End::kFollowed) {
      if (!waiting.empty() && missed.contains(who)) grade = 3;
    } else if (end == End::kTerminated || finished_off) {
      if (missed.contains(who)) grade = 2;
    } else if (end == End::kDied || missed.contains(who) ||
               (end == End::kFailed && others_suffered)) {
      grade = 1;
    }
    const std::tuple candidate(grade, life(who).ended_at, who);
    if (grade > 0 && (!first || candidate < *first)) first = candidate;
  }
  std::set<Participant> causes;
  if (!first) return causes;
  const Life& model = life(std::get<Participant>(*first));
  const bool raised = model.raised && !model.raised->text().empty();
  for (const Participant who : gone) {
    const bool together = HowItEnded(model) == End::kDied || HowItEnded(model) == End::kFailed
                              ? raised || life(who).ended_at - model.ended_at <= kMoment
                              : missed.contains(who) && HowItEnded(life(who)) == HowItEnded(model);
    if (together && MannerOf(life(who)) == MannerOf(model)) causes.insert(who);
  }
  // A launcher's SIGTERM looks like the one that started it all.
  if (HowItEnded(model) == End::kTerminated) causes = {std::get<Participant>(*first)};
  return causes;
}

std::set<Participant> SendersThatLeft(const JobModel& job, const std::set<Participant>& gone,
                                      const Edges& failed, proto::Finding& finding) {
  std::set<Participant> senders;
  for (const Edge* edge : failed) {
    const Communicator* communicator = job.find(edge->call->communicator());
    const int peer = edge->call->peer();
    if (edge->call->operation() != proto::RECV || communicator == nullptr || peer < 0 ||
        peer >= communicator->size() || !communicator->Made(*edge->call, peer).value_or(false)) {
      continue;
    }
    const Participant sender = *communicator->who(peer);
    if (!gone.contains(sender) || !EndedWell(job.life(sender.process))) continue;
    proto::AwaitedCall send = *edge->call;
    send.set_operation(proto::SEND);
    send.set_rank(peer);
    send.set_peer(edge->call->rank());
    const proto::Call* call = communicator->Find(send);
    *finding.mutable_site() = job.definitions.site(call != nullptr ? call->site() : 0);
    senders.insert(sender);
  }
  return senders;
}

}  // namespace rankwatch
