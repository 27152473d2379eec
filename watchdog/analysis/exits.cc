#include "watchdog/analysis/exits.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <string>
#include <tuple>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"

namespace rankwatch {
namespace {

using proto::Finding;

// A peer's connection closes a moment before its exit is seen.
constexpr absl::Duration kNoticeTime = absl::Milliseconds(200);

// Ranks that end this close together end together.
constexpr absl::Duration kMoment = absl::Seconds(1);

// The ranks that an edge waits for. One that died in the middle of the call counts too.
std::vector<Participant> AwaitedBy(const Edge& edge, const JobContext& job) {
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

}  // namespace

void Exits::Excuse(absl::Time from, absl::Time until) {
  if (from > excused_until_) excused_from_ = from;
  excused_until_ = std::max(excused_until_, until);
}

void Exits::NoticeRank(Participant who, absl::Time now) {
  if (ranks_.contains(who.process)) return;
  const int rank = job_.processes.GlobalRank(who);
  const auto exited = [&](uint64_t earlier) { return job_.life(earlier).exit.has_value(); };
  const auto held_it = [&](uint64_t earlier) {
    return job_.processes.GlobalRank({earlier}) == rank;
  };
  if (absl::c_all_of(ranks_, exited) && absl::c_any_of(ranks_, held_it)) {
    if (episodes_.open()) {
      Finding past = *episodes_.open();
      past.set_severity(Finding::WARNING);
      episodes_.Stand(past, now);
      episodes_.End(/*resolved=*/true);
    }
    ranks_.clear();
    started_ = now;
  }
  ranks_.insert(who.process);
}

std::set<Participant> Exits::Gone() const {
  std::set<Participant> gone;
  if (absl::c_none_of(job_.lives, [](const auto& entry) { return entry.second.gone(); })) {
    return gone;
  }
  std::set<int> joined;
  bool trouble = false;
  for (const uint64_t process : ranks_) {
    const Life& life = job_.life(process);
    trouble |= life.gone() && !EndedWell(life);
    for (const Participant who : job_.processes.RanksOf(process)) {
      joined.insert(job_.processes.GlobalRank(who));
      if (life.gone()) gone.insert(who);
    }
  }
  // A process that never joined is taken for a rank only once those that did have paid for it.
  if (trouble && std::ssize(joined) < job_.processes.world_size()) {
    const auto ended_badly = [&](uint64_t process) {
      return job_.life(process).gone() && !EndedWell(job_.life(process));
    };
    for (const auto& [rank, who] :
         job_.processes.GuessRanks(job_.processes.world_size(), ended_badly)) {
      if (!joined.contains(rank) && ended_badly(who.process) &&
          job_.life(who.process).ended_at >= started_) {
        gone.insert(who);
      }
    }
  }
  std::erase_if(gone, [&](Participant who) {
    const Life& life = job_.life(who.process);
    return life.ended_at >= life.stopped_at ||
           (life.ended_at >= excused_from_ && life.ended_at <= excused_until_);
  });
  return gone;
}

void Exits::KeepOneFamily(std::set<Participant>& gone, Edges& waiting) {
  const Kinship& kinship = job_.kinship;
  // A rank may end what it has started with a world of its own, if that leaves nobody waiting.
  const auto on_the_side = [&](Participant who) {
    const uint64_t starter = job_.processes.StartedBy(who.process);
    return kinship.FamilyOf(starter) != 0 && !kinship.Together(starter, who.process);
  };
  const uint64_t current = episodes_.open() ? episodes_.open()->witness() : 0;
  const auto of_current = [&](uint64_t process) {
    return current != 0 && kinship.Together(current, process);
  };
  const auto other = absl::c_find_if(gone, [&](Participant who) {
    return !EndedWell(job_.life(who.process)) && !on_the_side(who) && !of_current(who.process);
  });
  const bool goes_on = absl::c_any_of(
      ranks_, [&](uint64_t process) { return of_current(process) && !job_.life(process).exit; });
  uint64_t subject = other == gone.end() || goes_on ? current : other->process;
  if (!waiting.empty()) subject = waiting.front()->who.process;

  if (current != 0 && !of_current(subject)) {
    episodes_.End(episodes_.open()->resolved());
    for (const Participant who : gone) {
      if (of_current(who.process)) ranks_.erase(who.process);
    }
  }
  std::erase_if(gone, [&](Participant who) {
    return subject == 0 ? on_the_side(who) : !kinship.Together(subject, who.process);
  });
  std::erase_if(waiting,
                [&](const Edge* edge) { return !kinship.Together(subject, edge->who.process); });
}

std::set<Participant> Exits::Causes(const std::set<Participant>& gone, const Edges& waiting,
                                    const Edges& failed) const {
  const auto life = [&](Participant who) -> const Life& { return job_.life(who.process); };
  std::set<Participant> missed;
  std::set<const Need*> needs;
  for (const Edge* edge : waiting) {
    if (!needs.insert(edge->need).second) continue;
    for (const Participant who : AwaitedBy(*edge, job_)) missed.insert(who);
  }
  for (const Edge* edge : failed) {
    const Life& waiter = life(edge->who);
    const absl::Time failed_at = waiter.failed_wait ? waiter.failed_at : waiter.ended_at;
    const bool timed_out =
        waiter.raised && (absl::StrContainsIgnoreCase(waiter.raised->text(), "timed out") ||
                          absl::StrContainsIgnoreCase(waiter.raised->text(), "timeout"));
    if (!needs.insert(edge->need).second) continue;
    for (const Participant who : AwaitedBy(*edge, job_)) {
      // A rank that its launcher ended after a peer had given up on it was alive until then.
      const bool aborted_first = AbortedInWait(waiter) && life(who).ended_at >= waiter.ended_at;
      const bool outlived =
          life(who).gone() && HowItEnded(life(who)) == End::kTerminated &&
          (timed_out || aborted_first || life(who).ended_at > failed_at + kNoticeTime);
      if (!outlived) missed.insert(who);
    }
  }

  absl::Time first_terminated = absl::InfiniteFuture();
  bool others_paid = false;
  for (const Participant who : gone) {
    const End end = HowItEnded(life(who));
    if (end == End::kTerminated) first_terminated = std::min(first_terminated, life(who).ended_at);
    others_paid |= end == End::kTerminated || end == End::kFollowed;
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
    } else if (end == End::kDied || missed.contains(who) || (end == End::kFailed && others_paid)) {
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

bool Exits::Survived(const std::set<Participant>& gone) const {
  return absl::c_any_of(ranks_, [&](uint64_t process) {
    const Life& life = job_.life(process);
    return life.regrouped && (!life.gone() || EndedWell(life)) &&
           job_.kinship.Together(process, gone.begin()->process);
  });
}

void Exits::DescribeGivingUp(const WaitGraph& last_waits, const Edges& gave_up,
                             Finding& finding) const {
  const Chain chain = FollowChain(gave_up, last_waits.Where([](const Edge&) { return true; }));
  finding.set_kind(Finding::STALL);
  finding.set_cycle(chain.cycle);
  finding.set_basis(chain.cycle ? Finding::ALL_INVOLVED : Finding::FAR_END);
  Blame(chain.far_ends, job_.processes, finding);
  last_waits.Show(chain.edges, finding);
  const Edge& first = **std::ranges::min_element(
      gave_up, {}, [](const Edge* edge) { return edge->standing->since; });
  finding.set_seconds(
      absl::ToDoubleSeconds(job_.life(first.who.process).ended_at - first.standing->since));
  stacks_.Show(ProcessesOf(chain.far_ends), first.standing->since, job_.processes, finding);
}

std::set<Participant> Exits::DescribeSkipping(const WaitGraph& unanswered,
                                              const std::set<Participant>& gone,
                                              Finding& finding) const {
  std::set<Participant> skippers;
  if (Survived(gone)) return skippers;
  const auto caller_gone = [&](const Edge& edge) { return job_.life(edge.who.process).gone(); };
  for (const Edge* edge : unanswered.Where(caller_gone)) {
    for (const Participant who : AwaitedBy(*edge, job_)) {
      const Life& life = job_.life(who.process);
      if (gone.contains(who) && EndedWell(life) && !life.ever_failed) skippers.insert(who);
    }
    if (skippers.empty()) continue;
    unanswered.Show({edge}, finding);
    break;
  }
  return skippers;
}

bool Exits::Tick(const WaitGraph& graph, const WaitGraph& unanswered, absl::Time now) {
  std::set<Participant> gone = Gone();
  std::erase_if(gone, [&](Participant who) { return job_.life(who.process).closed; });
  if (gone.empty()) {
    episodes_.Withdraw();
    return false;
  }
  std::map<const Need*, absl::Time> last_end;
  const auto end_awaited = [&](const Edge& edge) {
    const auto [entry, fresh] = last_end.try_emplace(edge.need, absl::InfiniteFuture());
    for (const Participant who : fresh ? AwaitedBy(edge, job_) : std::vector<Participant>()) {
      if (!gone.contains(who)) continue;
      entry->second = std::min(entry->second, job_.life(who.process).ended_at);
    }
    return entry->second;
  };
  Edges waiting = graph.Where([&](const Edge& edge) {
    return now - end_awaited(edge) >= kWaitTime &&
           job_.life(edge.who.process).Idle(*edge.standing, now) >= kWaitTime + job_.lag;
  });
  const bool awaited = absl::c_any_of(last_end, [&](const auto& e) { return e.second <= now; });
  KeepOneFamily(gone, waiting);
  if (gone.empty()) {
    episodes_.Withdraw();
    return awaited;
  }

  WaitGraph last_waits(job_);
  std::set<Participant> followers;
  std::set<uint64_t> added;
  absl::Time first_end = absl::InfiniteFuture();
  for (const Participant who : gone) {
    const Life& life = job_.life(who.process);
    if (!EndedWell(life)) first_end = std::min(first_end, life.ended_at);
    if (HowItEnded(life) == End::kFollowed) followers.insert(who);
    if (!added.insert(who.process).second) continue;
    if (life.failed_wait) last_waits.Add(who.process, *life.failed_wait);
    if (life.failed_wait || EndedWell(life)) continue;
    for (const StandingWait* standing : life.LastWaits()) {
      // An abort ends the host's wait, and it may get to make another call before it dies.
      if (AbortedInWait(life) && life.ended_at - standing->since < kShortestTimeout) continue;
      last_waits.Add(who.process, *standing);
    }
  }
  const Edges failed =
      last_waits.Where([&](const Edge& edge) { return followers.contains(edge.who); });

  Finding finding = NewFinding(Finding::RANK_EXITED, Finding::ERROR);
  std::set<Participant> causes = Causes(gone, waiting, failed);
  Edges gave_up = failed;
  std::erase_if(gave_up, [](const Edge* edge) { return !edge->for_peer(); });
  // The absent rank is no longer heard of once its launcher has left it behind, and is no less
  // absent.
  const bool blind = absl::c_any_of(failed, [](const Edge* edge) { return edge->need->blind; });
  if (blind && episodes_.open() && episodes_.open()->kind() == Finding::STALL) return awaited;
  if (causes.empty() && !gave_up.empty()) {
    DescribeGivingUp(last_waits, gave_up, finding);
  } else {
    if (causes.empty()) causes = followers;
    if (causes.empty()) causes = DescribeSkipping(unanswered, gone, finding);
    if (causes.empty()) {
      episodes_.Withdraw();
      return awaited;
    }
    finding.set_basis(Finding::FIRST);
    const bool alike =
        causes.size() == gone.size() && std::ssize(gone) >= job_.processes.world_size();
    // What the ranks in sight followed may have been the end of one that is not.
    if (!alike && (causes != followers || (job_.all_in_sight() && !blind))) {
      Blame(causes, job_.processes, finding);
      ShowLastNotes(causes, job_, finding);
    }
    waiting.empty() ? last_waits.Show(gave_up, finding) : graph.Show(waiting, finding);
    ShowFailedStep(causes, job_, finding);
  }

  std::set<Participant> shown = causes;
  for (const Participant who : gone) {
    if (!EndedWell(job_.life(who.process))) shown.insert(who);
  }
  ShowExits(shown, causes, job_, finding);
  const auto by_chance = [&](Participant who) {
    return !job_.life(who.process).raised || followers.contains(who);
  };
  finding.set_retry_can_help(causes.empty() ? !finding.cycle() : absl::c_any_of(causes, by_chance));
  finding.set_leaves_job_running(waiting.empty());
  finding.set_settled(!waiting.empty() || now - first_end >= 2 * kWaitTime);
  if (waiting.empty() && Survived(gone)) {
    finding.set_severity(Finding::WARNING);
    finding.set_resolved(true);
  }
  episodes_.Stand(std::move(finding), now);
  return awaited;
}

void Exits::ShowAsConsequences(Finding& finding) const {
  std::set<Participant> gone = Gone();
  std::erase_if(gone, [&](Participant who) {
    return EndedWell(job_.life(who.process)) ||
           !job_.kinship.Together(finding.witness(), who.process);
  });
  ShowExits(gone, {}, job_, finding);
}

}  // namespace rankwatch
