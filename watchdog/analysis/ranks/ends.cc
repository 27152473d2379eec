#include "watchdog/analysis/ranks/ends.h"

#include <algorithm>
#include <csignal>
#include <map>
#include <vector>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/calls/shown_calls.h"
#include "watchdog/wire/notes.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr int kMaxExitsShown = 16;

bool Terminating(int signal) {
  return signal == SIGTERM || signal == SIGINT || signal == SIGHUP || signal == SIGQUIT;
}

}  // namespace

bool AbortedInWait(const Life& life) {
  const auto timed_out = [&](const StandingWait& standing) {
    return life.ended_at - standing.since >= kShortestTimeout;
  };
  const auto seen = [&](const StandingWait& standing) {
    return standing.wait.state() != proto::Wait::PRESUMED && timed_out(standing);
  };
  return life.exit && life.exit->signal() == SIGABRT && !life.raised &&
         (absl::c_any_of(life.waits, seen) ||
          std::ranges::any_of(life.unmet, timed_out, &UnmetCall::standing));
}

End HowItEnded(const Life& life) {
  const proto::Raised& raised = life.raised ? *life.raised : proto::Raised::default_instance();
  const proto::Exit& exit = life.exit ? *life.exit : proto::Exit::default_instance();
  const bool terminated = Terminating(exit.signal()) || Terminating(exit.status() - 128);
  // Python keeps the last exception that was printed, even if the program then went on.
  const bool raises = !raised.text().empty() && (!exit.has_status() || exit.status() != 0);
  if (raised.interrupt()) return End::kTerminated;
  if (!raises && exit.signal() == 0 && exit.status() == 0) return End::kWell;
  if (life.failed_wait || raised.from_backend() || AbortedInWait(life)) return End::kFollowed;
  if (raises) return End::kDied;
  // One that was leaving already when it was terminated is judged as having left.
  if (terminated) return life.raised && exit.signal() != 0 ? End::kWell : End::kTerminated;
  return exit.signal() != 0 ? End::kDied : End::kFailed;
}

// Messages often hold the rank, so only the type counts.
Manner MannerOf(const Life& life) {
  const proto::Raised& raised = life.raised ? *life.raised : proto::Raised::default_instance();
  const bool by_exit = raised.text().empty() && life.exit;
  return std::tuple(raised.text().substr(0, raised.text().find(':')), raised.site(),
                    by_exit ? life.exit->signal() : 0, by_exit ? life.exit->status() : 0);
}

bool EndedWell(const Life& life) { return life.gone() && HowItEnded(life) == End::kWell; }

bool EndedByItsCode(const Life& life) {
  return life.raised && (!life.raised->text().empty() || HowItEnded(life) != End::kDied);
}

void ShowFailedStep(const std::set<Participant>& causes, const JobState& job, Finding& finding) {
  std::set<int64_t> steps;
  for (const Participant who : causes) {
    const int64_t step = job.processes.LatestStep(who.process);
    if (step >= 0 && !EndedWell(job.life(who.process))) steps.insert(step);
  }
  if (!steps.empty()) finding.set_step(*steps.begin());
}

void ShowLastNotes(const std::set<Participant>& causes, const JobState& job, Finding& finding) {
  // Two peers are enough to tell what is usual.
  std::vector<std::vector<proto::Note>> of_peers;
  for (const auto& [process, life] : job.lives) {
    if (of_peers.size() == 2) break;
    if (!causes.contains({process}) && job.processes.Knows({process}) &&
        job.connected.Together(process, causes.begin()->process)) {
      of_peers.push_back(job.processes.LastNotes({process}));
    }
  }
  const auto usual = [&](const proto::Note& note) {
    return note.kind() == proto::Note::SAVING || absl::c_all_of(of_peers, [&](const auto& theirs) {
             return absl::c_any_of(theirs,
                                   [&](const proto::Note& each) { return SayTheSame(each, note); });
           });
  };
  int ranks = 0;
  for (const Participant who : causes) {
    if (++ranks > kRanksWithNotesShown) break;
    std::vector<proto::Note> notes = job.processes.LastNotes(who);
    std::erase_if(notes, usual);
    for (const proto::Note& note : notes) {
      // Samples differ at every step, and matter only in the last or beside something else.
      const bool matters =
          note.step() == notes.back().step() || absl::c_any_of(notes, [&](const proto::Note& each) {
            return each.step() == note.step() && each.kind() != proto::Note::SAMPLES;
          });
      if (!matters) continue;
      *finding.add_notes() = ShowNote(job.processes.GlobalRank(who), note, job.definitions);
    }
  }
}

void ShowExits(const std::set<Participant>& ranks, const std::set<Participant>& causes,
               const JobState& job, Finding& finding) {
  std::vector<Participant> ordered(ranks.begin(), ranks.end());
  std::ranges::sort(ordered, {}, [&](Participant who) {
    return std::pair(!causes.contains(who), job.processes.GlobalRank(who));
  });
  std::map<std::pair<bool, Manner>, proto::ShownExit*> alike;
  for (const Participant who : ordered) {
    const Life& life = job.life(who.process);
    if (!life.gone()) continue;
    if (finding.witness() == 0) finding.set_witness(who.process);
    proto::ShownExit*& shown = alike[{causes.contains(who), MannerOf(life)}];
    if (shown == nullptr) {
      if (finding.exits_size() == kMaxExitsShown) continue;
      shown = finding.add_exits();
      shown->set_cause(causes.contains(who));
      if (life.exit) *shown->mutable_exit() = *life.exit;
      if (life.raised) {
        if (!EndedWell(life)) shown->set_exception(life.raised->text());
        *shown->mutable_site() = job.definitions.site(life.raised->site());
        if (EndedWell(life)) shown->mutable_exit()->clear_signal();
      }
    }
    shown->add_ranks(job.processes.GlobalRank(who));
  }
}

}  // namespace rankwatch
