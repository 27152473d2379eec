#include "watchdog/analysis/analysis.h"

#include <algorithm>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "proto/calls.h"
#include "watchdog/analysis/whereabouts.h"

namespace rankwatch {
namespace {

using proto::Event;

constexpr int64_t kProcessBytes = 12 << 10, kEntryBytes = 512;
constexpr size_t kMaxRun = 60;
constexpr size_t kMaxNoteBytes = 16 << 10;

// A scheduler signals the ranks and their agent at about the same time, and after a notice may
// leave the job some minutes.
constexpr absl::Duration kSignalSpread = absl::Seconds(1);
constexpr absl::Duration kNoticeTime = absl::Minutes(10);

constexpr size_t kMaxNotWatched = 20;

}  // namespace

Analysis::Analysis(Policy policy) {
  job_.policy = std::move(policy);
  job_.find = [this](uint64_t id) -> const Communicator* {
    const auto entry = communicators_.find(Resolve(id));
    const bool known = entry != communicators_.end() && entry->second.communicator;
    return known ? &*entry->second.communicator : nullptr;
  };
}

void Analysis::Add(const proto::Batch& batch, absl::Time now) {
  const absl::Span<const Event* const> events(batch.events().data(), batch.events_size());
  for (size_t i = 0, run = 0, named = 0; i < events.size() && limits_.ok(); i += run) {
    const Event& event = *events[i];
    if (!Continues(event)) named = i;
    for (run = 1; event.has_call() && run < kMaxRun && i + run < events.size() &&
                  Continues(*events[i + run]);)
      ++run;
    if (event.has_call()) {
      Calls(*events[named], events.subspan(i, run), batch.time_ns(), now);
    } else {
      Add(event, {++counters_.ordinal, event.process(), event.time_ns(), batch.time_ns(), now});
    }
    CheckLimits();
  }
  held_gates_.Add(batch, now);
  if (batch.summary()) {
    job_.summarised = true;
    for (const Event& event : batch.events()) {
      if (event.has_join()) habits_.NoticeGap({event.process(), event.join().local_rank()});
    }
  }
  if (now >= next_tick_) Tick(now);
}

int64_t Analysis::bytes() const {
  const auto processes = std::max({job_.lives.size(), job_.processes.size(), memberships_.size()});
  const auto entries = communicators_.size() + groups_.size() + aliases_.size();
  return tally_.bytes + static_cast<int64_t>(processes * kProcessBytes + entries * kEntryBytes +
                                             job_.definitions.bytes());
}

void Analysis::CheckLimits() {
  const Policy& policy = job_.policy;
  const auto definition_bytes = static_cast<int64_t>(job_.definitions.bytes());
  if (definition_bytes > policy.max_definition_bytes) {
    limits_ = absl::ResourceExhaustedError(
        absl::StrCat("the job's keys and call sites take more than the limit of ",
                     policy.max_definition_bytes >> 20, " MB"));
  } else if (bytes() - definition_bytes > policy.max_bytes) {
    limits_ = absl::ResourceExhaustedError(
        absl::StrCat("the job's ranks and unverified calls take more than the limit of ",
                     policy.max_bytes >> 20, " MB"));
  }
}

void Analysis::SetAgents(int heard, int expected) {
  job_.agents = heard;
  job_.agents_expected = std::max(job_.agents_expected, expected);
}

bool Analysis::complete() const {
  return job_.all_in_sight() && processes().ranks_seen() >= std::max(processes().world_size(), 1);
}

absl::Duration Analysis::LongestWait(absl::Time now) const {
  absl::Duration longest;
  for (const auto& [process, life] : job_.lives) {
    for (const StandingWait& standing : life.waits) {
      if (life.live() && Holds(standing.wait))
        longest = std::max(longest, life.Idle(standing, now));
    }
  }
  return longest;
}

proto::Whereabouts Analysis::Locate(absl::Time now, std::optional<absl::Time> stacks_since) {
  return FindWhereabouts(job_, habits_, stacks_, now, stacks_since);
}

void Analysis::Add(const Event& event, const Proof& proof) {
  const uint64_t process = event.process();
  switch (event.what_case()) {
    case Event::kJoin:
      return Join(event.join(), proof);
    case Event::kLeave:
      memberships_[process].erase({event.leave().communicator(), event.leave().rank()});
      return Leave(process, event.leave().communicator(), event.leave().rank());
    case Event::kExited:
      return Exit(event.exited(), proof);
    case Event::kAlias:
      // If the new ranks were seen first, they and the old ranks are each compared among
      // themselves.
      if (!communicators_.contains(event.alias().alias())) {
        aliases_[event.alias().alias()] = event.alias().communicator();
      }
      return;
    case Event::kGroup:
      return Declare(event.group(), proof);
    case Event::kStarted:
      if (event.started().launcher_size() > job_.policy.max_ranks) return;
      return job_.processes.Start(process, event.started());
    case Event::kDevice:
      return Device(event.device(), proof);
    case Event::kKeyList:
      return job_.definitions.Add(event.key_list());
    case Event::kSite:
      return job_.definitions.Add(event.site());
    case Event::kMark:
      return Mark(event.mark(), proof);
    case Event::kNote:
      return Note(event.note(), proof);
    case Event::kDropped:
      dropped_ += event.dropped().records();
      job_.lives[process].last_drop = proof.ordinal;
      for (const Participant who : job_.processes.RanksOf(process)) habits_.NoticeGap(who);
      return ChangeMemberships(process,
                               [](Communicator& each, int rank) { each.NoticeDrop(rank); });
    case Event::kWaits:
      return job_.lives[process].Add(event.waits(), proof.now);
    case Event::kFailedWait:
      KeepAsEvidence(event.failed_wait());
      return job_.lives[process].Add(event.failed_wait(), proof.when());
    case Event::kRaised:
      return job_.lives[process].Add(event.raised(), proof.when());
    case Event::kStacks:
      next_tick_ = proof.now;
      return stacks_.Add(process, event.stacks());
    case Event::kNonFinite:
      return bad_inputs_.Add(event.non_finite(), proof);
    case Event::kContact:
      return Contact(event.contact().state(), proof);
    case Event::kEnding:
      return End(event.ending(), proof);
    case Event::kCall:
    case Event::WHAT_NOT_SET:
      return;
  }
}

void Analysis::Calls(const Event& first, absl::Span<const Event* const> run, uint64_t batch_time_ns,
                     absl::Time now) {
  const auto entry = communicators_.find(Resolve(first.call().communicator()));
  if (entry == communicators_.end() || !entry->second.communicator) return;
  Communicator& communicator = *entry->second.communicator;
  absl::InlinedVector<int, 16> ranks;
  absl::InlinedVector<Participant, 16> callers;
  ForEachCaller(first, [&](uint64_t process, int rank) {
    job_.lives[process].Progress(now);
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
    counters_.revision += communicator.Add(
        event->call(), ranks,
        {++counters_.ordinal, first.process(), event->time_ns(), batch_time_ns, now});
  }
  if (communicator.verified() != verified) Publish(entry->first, entry->second);
  if (!IsMeeting(first.call().signature().operation())) habits_.Add(run, callers, ranks);
}

void Analysis::Join(const proto::Join& join, const Proof& proof) {
  if (join.rank() < 0 || join.rank() >= join.size()) return;
  if (join.size() > job_.policy.max_ranks) {
    limits_ = absl::ResourceExhaustedError(absl::StrCat(
        "the job has ", join.size(), " ranks, and the limit is ", job_.policy.max_ranks));
    return;
  }
  const Participant who = {proof.process, join.local_rank()};
  job_.processes.Join(proof.process, join);
  exits_.NoticeRank(who, proof.now);
  Life& life = job_.lives[proof.process];
  life.regrouped |= life.failed_wait.has_value();
  life.Progress(proof.now);
  if (join.communicator() == 0) return;

  const uint64_t id = Resolve(join.communicator());
  job_.kinship.Join(proof.process, id, join.size());
  // Dumps are of one job, though they may not show all that its ranks share.
  if (job_.policy.post_mortem) job_.kinship.Join(proof.process, 0, 1);
  if (const Life& kin = job_.life(job_.kinship.FamilyOf(proof.process)); kin.closed) {
    Close(proof.process, kin.stopped_at);
  }
  Tracked& tracked = communicators_[id];
  tracked.native = join.native();
  if (id != join.communicator()) tracked.alias = join.communicator();
  counters_.revision += tracked.claims.Add(who, join, proof);
  if (tracked.claims.proof()) return;
  if (!tracked.communicator || tracked.communicator->size() != join.size()) {
    tracked.communicator.emplace(join.size(), job_, tally_);
    tracked.unanswered.reset();
  }
  if (tracked.communicator->Join(join, who, proof)) {
    memberships_[proof.process].insert({join.communicator(), join.rank()});
  }
  // A rank that comes late must hear how far the others have come.
  Publish(id, tracked);
}

void Analysis::Leave(uint64_t process, uint64_t communicator, int rank) {
  const auto entry = communicators_.find(Resolve(communicator));
  if (entry == communicators_.end() || !entry->second.communicator) return;
  if (const std::optional<Participant> who = entry->second.communicator->Leave(rank, process)) {
    job_.processes.Leave(*who);
    entry->second.claims.Withdraw(rank);
    Publish(entry->first, entry->second);
  }
}

void Analysis::Declare(const proto::Group& group, const Proof& proof) {
  const Participant who = {proof.process};
  if (!job_.processes.Knows(who)) return;
  GroupClaims& claims = groups_[group.id()];
  counters_.revision += claims.Add(who, group, proof);
  if (claims.unanimous()) groups_.erase(group.id());
}

void Analysis::Note(const proto::Note& note, const Proof& proof) {
  if (note.text().size() > kMaxNoteBytes) return;
  if (note.kind() == proto::Note::WRONG_DEVICE) return bad_inputs_.Add(note, proof);
  if (note.kind() != proto::Note::NOT_WATCHED) return job_.processes.Add(proof.process, note);
  if (job_.lives.contains(proof.process)) job_.lives[proof.process].ever_failed = true;
  if (not_watched_.size() < kMaxNotWatched) not_watched_.insert(note.text());
}

void Analysis::Exit(const proto::Exit& exit, const Proof& proof) {
  const uint64_t process = proof.process;
  Life& life = job_.lives[process];
  life.Add(exit, proof.when());
  for (const StandingWait* standing : life.LastWaits()) {
    if (!EndedWell(life)) KeepAsEvidence(standing->wait);
  }
  for (const auto& [id, rank] : memberships_[process]) Leave(process, id, rank);
  memberships_.erase(process);
  for (const Participant who : job_.processes.RanksOf(process)) habits_.Forget(who);
  // Data loaders start new workers for every epoch.
  if (job_.processes.RanksOf(process).empty() && !job_.processes.Launched(process)) {
    job_.processes.Forget(process);
    job_.lives.erase(process);
    stacks_.Forget(process);
  }
}

void Analysis::KeepAsEvidence(const proto::Wait& wait) {
  for (const proto::AwaitedCall& call : wait.calls()) {
    const auto entry = communicators_.find(Resolve(call.communicator()));
    if (entry != communicators_.end()) entry->second.evidence = true;
  }
}

void Analysis::Contact(proto::Contact::State state, const Proof& proof) {
  Life& life = job_.lives[proof.process];
  life.contact = state;
  life.lost_at = proof.when();
  // What it waited for before the silence says nothing of how long it has waited.
  for (StandingWait& standing : life.waits) standing.since = proof.now;
  if (state == proto::Contact::HEARD && life.last_progress) life.last_progress = proof.now;
  ChangeMemberships(proof.process, [&](Communicator& communicator, int rank) {
    communicator.SetHeard(rank, state == proto::Contact::HEARD);
  });
}

void Analysis::ChangeMemberships(uint64_t process,
                                 absl::FunctionRef<void(Communicator&, int)> change) {
  for (const auto& [id, rank] : memberships_[process]) {
    const auto entry = communicators_.find(Resolve(id));
    if (entry == communicators_.end() || !entry->second.communicator) continue;
    change(*entry->second.communicator, rank);
    Publish(entry->first, entry->second);
  }
}

void Analysis::Device(const proto::Device& device, const Proof& proof) {
  bad_inputs_.Add(device, proof);
  job_.processes.Add(proof.process, device);
  const Communicator* named = job_.find(device.communicator());
  ChangeMemberships(proof.process, [&](Communicator& communicator, int rank) {
    if (&communicator == named && communicator.Holds(proof.process, rank) &&
        communicator.who(rank)->local_rank == device.local_rank()) {
      communicator.SetDevice(rank, device);
    }
  });
}

void Analysis::End(const proto::Ending& ending, const Proof& proof) {
  if (ending.kind() == proto::Ending::NOTICE) {
    return exits_.Excuse(proof.when() - kSignalSpread, proof.when() + kNoticeTime);
  }
  if (ending_) return;
  if (ending.kind() == proto::Ending::STOPPED) {
    if (proof.process != 0) return Close(proof.process, proof.when());
    for (const auto& [process, life] : job_.lives) Close(process, proof.when());
    return;
  }
  exits_.Excuse(proof.when() - kSignalSpread, absl::InfiniteFuture());
  Tick(proof.now);
  ending_ = ++counters_.ordinal;
  ending_signal_ = ending.signal();
}

void Analysis::Close(uint64_t process, absl::Time stopped_at) {
  if (const Life& life = job_.life(process); life.closed && life.stopped_at <= stopped_at) return;
  for (const uint64_t each : job_.kinship.KinOf(process)) {
    Life& life = job_.lives[each];
    life.closed = true;
    life.stopped_at = std::min(life.stopped_at, stopped_at);
  }
  hangs_.NoticeClosed();
  exits_.NoticeClosed();
}

void Analysis::Mark(const proto::Mark& mark, const Proof& proof) {
  Life& life = job_.lives[proof.process];
  if (mark.kind() == proto::Mark::REGROUPED) {
    life.Regroup(proof.when());
    if (life.failed_wait) KeepAsEvidence(life.failed_wait->wait);
  }
  if (mark.kind() == proto::Mark::STEP || mark.kind() == proto::Mark::PROGRESS) {
    life.Progress(proof.now);
  }
  if (mark.kind() == proto::Mark::STEP || mark.kind() == proto::Mark::GPU_STEP) {
    const auto rank = thread_ranks_.find({proof.process, mark.thread()});
    const Participant who = {proof.process, rank == thread_ranks_.end() ? 0 : rank->second};
    if (!job_.processes.Knows(who)) return;
    stragglers_.Add(who, mark);
    if (mark.kind() == proto::Mark::STEP) {
      habits_.NoticeStep(who);
      job_.processes.StartStep(proof.process, mark.step());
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

void Analysis::Publish(uint64_t id, const Tracked& tracked) {
  verified_[id] = tracked.communicator->verified();
  if (tracked.alias) verified_[*tracked.alias] = tracked.communicator->verified();
}

uint64_t Analysis::Resolve(uint64_t id) const {
  const auto alias = aliases_.find(id);
  return alias == aliases_.end() ? id : alias->second;
}

}  // namespace rankwatch
