// RANK_EXITED: tells the rank whose end is a cause from those whose ends follow from it. If ranks
// ended because they gave up waiting for a live one, the finding is a STALL.

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"
#include "watchdog/analysis/findings/exit_causes.h"
#include "watchdog/analysis/findings/lone_callers.h"
#include "watchdog/analysis/ranks/ends.h"

namespace rankwatch {
namespace {

using proto::Finding;

// A scheduler signals the ranks and their agent at about the same time, and after a notice may
// leave the job some minutes.
constexpr absl::Duration kSignalSpread = absl::Seconds(1), kTimeAfterNotice = absl::Minutes(10);

class RankExited final : public Detector {
 public:
  using Detector::Detector;

  void Notice(const proto::Event& event, const EventStamp& stamp) override {
    if (event.has_join()) NoticeRank({stamp.process, event.join().local_rank()}, stamp.now);
    if (!event.has_ending() || event.ending().kind() == proto::Ending::STOPPED) return;
    const bool notice = event.ending().kind() == proto::Ending::NOTICE;
    Excuse(stamp.when() - kSignalSpread,
           notice ? stamp.when() + kTimeAfterNotice : absl::InfiniteFuture());
  }

  // Returns whether a live rank waits for one that is gone.
  bool Tick(const WaitGraph& graph, absl::Time now) override;

  // A mismatch explains its family's exits, even those that were heard of first.
  void AppendFindings(std::vector<Finding>& findings) const override {
    std::vector<Finding> exits;
    episodes_.AppendFindings(exits);
    for (Finding& exit : exits) {
      const auto explains = [&](const Finding& other) {
        return other.halted() &&
               job_.connected.Together(job_.connected.FamilyOf(other.witness()), exit.witness());
      };
      if (absl::c_none_of(findings, explains)) findings.push_back(std::move(exit));
    }
  }

  // Lists those exits under the family's first mismatch.
  void AddToReport(proto::Report& report) const override {
    std::set<uint64_t> families;
    for (Finding& finding : *report.mutable_findings()) {
      if (finding.halted() && families.insert(job_.connected.FamilyOf(finding.witness())).second)
        ShowAsConsequences(finding);
    }
  }

 private:
  // Ranks that end between these times get no blame.
  void Excuse(absl::Time from, absl::Time until);

  // If all before it are gone and one of them had its rank, the job has been started again.
  void NoticeRank(Participant who, absl::Time now);

  // The ranks of the latest start of the job that have gone, and are not excused.
  std::set<Participant> Gone() const;

  // A finding is about one family, so this leaves only one's ranks and waits.
  void KeepOneFamily(std::set<Participant>& gone, Edges& waiting);
  bool Survived(const std::set<Participant>& gone) const;
  void DescribeGivingUp(const WaitGraph& last_waits, const Edges& gave_up, Finding& finding) const;

  // Returns the ranks that ended well, but without a call that their peers made.
  std::set<Participant> DescribeSkipping(const std::set<Participant>& gone, Finding& finding) const;
  void ShowAsConsequences(Finding& finding) const;

  std::set<uint64_t> ranks_;  // The processes of the latest start.
  absl::Time started_ = absl::InfinitePast();
  absl::Time excused_from_ = absl::InfiniteFuture();
  absl::Time excused_until_ = absl::InfinitePast();
};

void RankExited::Excuse(absl::Time from, absl::Time until) {
  if (from > excused_until_) excused_from_ = from;
  excused_until_ = std::max(excused_until_, until);
}

void RankExited::NoticeRank(Participant who, absl::Time now) {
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

std::set<Participant> RankExited::Gone() const {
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
  // A process that never joined counts as a rank only if one that did join has ended badly.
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

void RankExited::KeepOneFamily(std::set<Participant>& gone, Edges& waiting) {
  const ConnectedProcesses& connected = job_.connected;
  // A rank may end what it has started with a world of its own, if that leaves nobody waiting.
  const auto on_the_side = [&](Participant who) {
    const uint64_t starter = job_.processes.StartedBy(who.process);
    return connected.FamilyOf(starter) != 0 && !connected.Together(starter, who.process);
  };
  const uint64_t current = episodes_.open() ? episodes_.open()->witness() : 0;
  const auto of_current = [&](uint64_t process) {
    return current != 0 && connected.Together(current, process);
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
    return subject == 0 ? on_the_side(who) : !connected.Together(subject, who.process);
  });
  std::erase_if(waiting,
                [&](const Edge* edge) { return !connected.Together(subject, edge->who.process); });
}

bool RankExited::Survived(const std::set<Participant>& gone) const {
  return absl::c_any_of(ranks_, [&](uint64_t process) {
    const Life& life = job_.life(process);
    return life.regrouped && (!life.gone() || EndedWell(life)) &&
           job_.connected.Together(process, gone.begin()->process);
  });
}

void RankExited::DescribeGivingUp(const WaitGraph& last_waits, const Edges& gave_up,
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

std::set<Participant> RankExited::DescribeSkipping(const std::set<Participant>& gone,
                                                   Finding& finding) const {
  std::set<Participant> skippers;
  if (Survived(gone)) return skippers;
  WaitGraph unanswered(job_);
  job_.ForEachUnanswered(
      [&](uint64_t process, const StandingWait& wait) { unanswered.Add(process, wait); });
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

bool RankExited::Tick(const WaitGraph& graph, absl::Time now) {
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
  std::set<Participant> causes = ExitCauses(job_, gone, waiting, failed);
  Edges gave_up = failed;
  std::erase_if(gave_up, [](const Edge* edge) { return !edge->for_peer(); });
  // A launcher that gives up ends the absent rank's agent too. The STALL that named that rank
  // stands.
  const bool blind = absl::c_any_of(failed, [](const Edge* edge) { return edge->need->blind; });
  if (blind && episodes_.open() && episodes_.open()->kind() == Finding::STALL) return awaited;
  if (causes.empty() && !gave_up.empty()) {
    DescribeGivingUp(last_waits, gave_up, finding);
  } else {
    if (causes.empty()) causes = SendersThatLeft(job_, gone, failed, finding);
    if (causes.empty()) causes = followers;
    if (causes.empty()) causes = DescribeSkipping(gone, finding);
    if (causes.empty()) {
      episodes_.Withdraw();
      return awaited;
    }
    finding.set_basis(Finding::FIRST);
    const bool alike =
        causes.size() == gone.size() && std::ssize(gone) >= job_.processes.world_size();
    // If all the ranks in sight only followed, the cause may be a rank that is out of sight.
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
    return !EndedByItsCode(job_.life(who.process)) || followers.contains(who);
  };
  finding.set_retry_can_help(causes.empty() ? !finding.cycle() : absl::c_any_of(causes, by_chance));
  const auto ended_well = [&](Participant who) { return EndedWell(job_.life(who.process)); };
  if (!causes.empty() && absl::c_all_of(causes, ended_well)) BlameLoneCallers(job_, finding);
  finding.set_leaves_job_running(waiting.empty());
  finding.set_settled(!waiting.empty() || now - first_end >= 2 * kWaitTime);
  if (waiting.empty() && Survived(gone)) {
    finding.set_severity(Finding::WARNING);
    finding.set_resolved(true);
  }
  episodes_.Stand(std::move(finding), now);
  return awaited;
}

void RankExited::ShowAsConsequences(Finding& finding) const {
  std::set<Participant> gone = Gone();
  std::erase_if(gone, [&](Participant who) {
    return EndedWell(job_.life(who.process)) ||
           !job_.connected.Together(finding.witness(), who.process);
  });
  ShowExits(gone, {}, job_, finding);
}

const Registration<RankExited> kRankExited("rank_exited");

}  // namespace
}  // namespace rankwatch
