// The part of JobModel that takes events in.

#include <cstdint>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "watchdog/analysis/model/job_model.h"
#include "watchdog/analysis/ranks/ends.h"
#include "watchdog/wire/calls.h"
#include "watchdog/wire/notes.h"

namespace rankwatch {
namespace {

using proto::Event;

constexpr size_t kMaxNoteBytes = 16 << 10;
constexpr size_t kMaxNotWatched = 20;

}  // namespace

bool JobModel::Add(const Event& event, const EventStamp& stamp) {
  const proto::Join& join = event.join();
  if (event.has_join() && (join.rank() < 0 || join.rank() >= join.size())) return false;
  if (join.size() > policy.max_ranks) {
    limits = absl::ResourceExhaustedError(
        absl::StrCat("the job has ", join.size(), " ranks, and the limit is ", policy.max_ranks));
    return false;
  }
  if (event.started().launcher_size() > policy.max_ranks ||
      (event.has_note() && event.note().ByteSizeLong() > kMaxNoteBytes) ||
      (ending && event.has_ending() && event.ending().kind() != proto::Ending::NOTICE)) {
    return false;
  }
  Take(event, stamp);
  return true;
}

void JobModel::Take(const Event& event, const EventStamp& stamp) {
  const uint64_t process = event.process();
  switch (event.what_case()) {
    case Event::kJoin:
      return Join(event.join(), stamp);
    case Event::kLeave:
      memberships_[process].erase({event.leave().communicator(), event.leave().rank()});
      return Leave(process, event.leave().communicator(), event.leave().rank());
    case Event::kExited:
      return Exit(event.exited(), stamp);
    case Event::kAlias:
      // If the new ranks were seen first, they and the old ranks are each compared among
      // themselves.
      if (!communicators_.contains(event.alias().alias())) {
        aliases_[event.alias().alias()] = event.alias().communicator();
      }
      return;
    case Event::kGroup:
      return Declare(event.group(), stamp);
    case Event::kStarted:
      return processes.Start(process, event.started());
    case Event::kDevice:
      return Device(event.device(), stamp);
    case Event::kKeyList:
      return definitions.Add(event.key_list());
    case Event::kSite:
      return definitions.Add(event.site());
    case Event::kMark:
      return Mark(event.mark(), stamp);
    case Event::kNote:
      return Note(event.note(), stamp);
    case Event::kDropped:
      dropped_ += event.dropped().records();
      lives[process].last_drop = stamp.ordinal;
      for (const Participant who : processes.RanksOf(process)) history.NoticeGap(who);
      return ChangeMemberships(process,
                               [](Communicator& each, int rank) { each.NoticeDrop(rank); });
    case Event::kWaits:
      return lives[process].Add(event.waits(), stamp.now);
    case Event::kFailedWait:
      KeepAsEvidence(event.failed_wait());
      return lives[process].Add(event.failed_wait(), stamp.when());
    case Event::kRaised:
      return lives[process].Add(event.raised(), stamp.when());
    case Event::kStacks:
      return stacks.Add(process, event.stacks());
    case Event::kContact:
      return Contact(event.contact().state(), stamp);
    case Event::kEnding:
      if (event.ending().kind() != proto::Ending::STOPPED) return;
      if (process != 0) return Close(process, stamp.when());
      for (const auto& [each, unused] : lives) Close(each, stamp.when());
      return;
    case Event::kReplica:
      return replicas.Add(event.replica(), process, find(event.replica().communicator()));
    case Event::kNonFinite:
    case Event::kCall:
    case Event::WHAT_NOT_SET:
      return;
  }
}

void JobModel::AddCalls(const Event& first, absl::Span<const Event* const> run,
                        uint64_t batch_time_ns, absl::Time now) {
  const auto entry = communicators_.find(Resolve(first.call().communicator()));
  if (entry == communicators_.end() || !entry->second.communicator) return;
  Communicator& communicator = *entry->second.communicator;
  absl::InlinedVector<int, 16> ranks;
  absl::InlinedVector<Participant, 16> callers;
  ForEachCaller(first, [&](uint64_t process, int rank) {
    lives[process].Progress(now);
    if (!communicator.Holds(process, rank)) return;
    ranks.push_back(rank);
    const Participant who = callers.emplace_back(*communicator.who(rank));
    for (size_t i = 0; who.local_rank != 0 && i < run.size(); ++i) {
      thread_ranks_[{process, run[i]->call().thread()}] = who.local_rank;
    }
  });
  if (ranks.empty() || ranks.front() != first.call().rank()) return;
  const uint64_t verified = communicator.verified();
  for (const Event* event : run) {
    if (event->call().rank() != ranks.front()) continue;
    counters.revision += communicator.Add(
        event->call(), ranks,
        {++counters.ordinal, first.process(), event->time_ns(), batch_time_ns, now});
  }
  if (communicator.verified() != verified) Publish(entry->first, entry->second);
  if (!IsMeeting(first.call().signature().operation())) history.Add(run, callers, ranks);
}

void JobModel::Join(const proto::Join& join, const EventStamp& stamp) {
  const Participant who = {stamp.process, join.local_rank()};
  processes.Join(stamp.process, join);
  Life& life = lives[stamp.process];
  life.regrouped |= life.failed_wait.has_value();
  life.Progress(stamp.now);
  if (join.communicator() == 0) return;

  const uint64_t id = Resolve(join.communicator());
  connected.Join(stamp.process, id, join.size());
  // Dumps are of one job, though they may not show all that its ranks share.
  if (policy.post_mortem) connected.Join(stamp.process, 0, 1);
  if (const Life& head = JobState::life(connected.FamilyOf(stamp.process)); head.closed) {
    Close(stamp.process, head.stopped_at);
  }
  Tracked& tracked = communicators_[id];
  tracked.native = join.native();
  if (id != join.communicator()) tracked.alias = join.communicator();
  counters.revision += tracked.claims.Add(who, join, stamp);
  if (tracked.claims.proof()) return;
  if (!tracked.communicator || tracked.communicator->size() != join.size()) {
    tracked.communicator.emplace(join.size(), *this, tally_);
    tracked.unanswered.reset();
  }
  if (tracked.communicator->Join(join, who, stamp)) {
    memberships_[stamp.process].insert({join.communicator(), join.rank()});
  }
  // A rank that comes late must hear how far the others have come.
  Publish(id, tracked);
}

void JobModel::Leave(uint64_t process, uint64_t communicator, int rank) {
  const auto entry = communicators_.find(Resolve(communicator));
  if (entry == communicators_.end() || !entry->second.communicator) return;
  if (const std::optional<Participant> who = entry->second.communicator->Leave(rank, process)) {
    processes.Leave(*who);
    entry->second.claims.Withdraw(rank);
    Publish(entry->first, entry->second);
  }
}

void JobModel::Declare(const proto::Group& group, const EventStamp& stamp) {
  const Participant who = {stamp.process};
  if (!processes.Knows(who)) return;
  GroupClaims& claims = groups_[group.id()];
  counters.revision += claims.Add(who, group, stamp);
  if (claims.unanimous()) groups_.erase(group.id());
}

void JobModel::Note(const proto::Note& note, const EventStamp& stamp) {
  // These have detectors of their own.
  if (note.kind() == proto::Note::WRONG_DEVICE || IsOfMissingWait(note) || IsOfRepair(note) ||
      IsOfRescue(note))
    return;
  if (note.kind() != proto::Note::NOT_WATCHED) return processes.Add(stamp.process, UpToDate(note));
  if (lives.contains(stamp.process)) lives[stamp.process].ever_failed = true;
  if (not_watched_.size() < kMaxNotWatched) not_watched_.insert(note.text());
}

void JobModel::Exit(const proto::Exit& exit, const EventStamp& stamp) {
  const uint64_t process = stamp.process;
  Life& life = lives[process];
  life.Add(exit, stamp.when());
  for (const StandingWait* standing : life.LastWaits()) {
    if (!EndedWell(life)) KeepAsEvidence(standing->wait);
  }
  for (const auto& [id, rank] : memberships_[process]) Leave(process, id, rank);
  memberships_.erase(process);
  for (const Participant who : processes.RanksOf(process)) history.Forget(who);
  // Data loaders start new workers for every epoch.
  if (processes.RanksOf(process).empty() && !processes.Launched(process)) {
    processes.Forget(process);
    lives.erase(process);
    stacks.Forget(process);
  }
}

void JobModel::Contact(proto::Contact::State state, const EventStamp& stamp) {
  Life& life = lives[stamp.process];
  life.contact = state;
  life.lost_at = stamp.when();
  // What it waited for before the silence says nothing of how long it has waited.
  for (StandingWait& standing : life.waits) standing.since = stamp.now;
  if (state == proto::Contact::HEARD && life.last_progress) life.last_progress = stamp.now;
  ChangeMemberships(stamp.process, [&](Communicator& communicator, int rank) {
    communicator.SetHeard(rank, state == proto::Contact::HEARD);
  });
}

void JobModel::Device(const proto::Device& device, const EventStamp& stamp) {
  processes.Add(stamp.process, device);
  const Communicator* named = find(device.communicator());
  ChangeMemberships(stamp.process, [&](Communicator& communicator, int rank) {
    if (&communicator == named && communicator.Holds(stamp.process, rank) &&
        communicator.who(rank)->local_rank == device.local_rank()) {
      communicator.SetDevice(rank, device);
    }
  });
}

void JobModel::Mark(const proto::Mark& mark, const EventStamp& stamp) {
  Life& life = lives[stamp.process];
  if (mark.kind() == proto::Mark::REGROUPED) {
    life.Regroup(stamp.when());
    if (life.failed_wait) KeepAsEvidence(life.failed_wait->wait);
  }
  if (mark.kind() == proto::Mark::STEP || mark.kind() == proto::Mark::PROGRESS) {
    life.Progress(stamp.now);
  }
  if (mark.kind() == proto::Mark::STEP || mark.kind() == proto::Mark::GPU_STEP) {
    const std::optional<Participant> who = RankOfThread(stamp.process, mark.thread());
    if (!who) return;
    if (mark.kind() == proto::Mark::STEP) {
      history.NoticeStep(*who);
      processes.StartStep(stamp.process, mark.step());
    }
  }
  gate_timeouts_ += mark.kind() == proto::Mark::GATE_TIMED_OUT;
  const bool checked = mark.kind() == proto::Mark::CHECKED_UPDATE;
  if ((!checked && mark.kind() != proto::Mark::UNCHECKED_UPDATE) || mark.step() < 0) return;
  if (!last_update_ || mark.step() > last_update_->step()) {
    last_update_.emplace().set_step(mark.step());
    last_update_->set_checked(true);
  }
  if (mark.step() == last_update_->step() && !checked) last_update_->set_checked(false);
}

}  // namespace rankwatch
