#include "watchdog/analysis/calls/communicator.h"

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/inlined_vector.h"
#include "watchdog/analysis/calls/sides.h"

namespace rankwatch {
namespace {

// Enough calls to hold a few steps, from which a tie between ranks is broken.
constexpr size_t kCollectiveHistory = 1024;
constexpr size_t kTransferHistory = 16;
constexpr size_t kMaxKeyLists = 1024;

}  // namespace

Communicator::Communicator(int size, const JobState& job, Tally& tally)
    : job_(job),
      tally_(tally),
      members_(size),
      collectives_{{size, kCollectiveHistory, tally.bytes}} {}

bool Communicator::Join(const proto::Join& join, Participant who, const EventStamp& stamp) {
  Member& member = members_[join.rank()];
  if (member.who && !member.left) return false;
  member = {.who = who, .last_heard = stamp.ordinal};
  ++present_;
  discarded_.erase(join.rank());
  collectives_.matcher.SetExpected(join.rank(), true);
  collectives_.matcher.Resume(join.rank(), join.resumes_after(), join.verified());
  if (join.resumes_after() != 0 || join.verified() != 0) join_time_ = kRejoinTime;
  if (listed_members_.empty() && join.members_size() == size()) {
    listed_members_.assign(join.members().begin(), join.members().end());
  }
  return true;
}

void Communicator::SetHeard(int rank, bool heard) {
  if (rank >= size()) return;
  members_[rank].silent = !heard;
  UpdateExpected(rank);
}

void Communicator::NoticeDrop(int rank) {
  if (rank >= size()) return;
  members_[rank].dropped = true;
  UpdateExpected(rank);
}

void Communicator::StopExpectingLaggards() {
  for (int rank = 0; rank < size(); ++rank) members_[rank].runs_apart |= lags(rank);
  for (int rank = 0; rank < size(); ++rank) {
    if (members_[rank].runs_apart) UpdateExpected(rank);
  }
}

void Communicator::SetDevice(int rank, const proto::Device& device) {
  if (rank >= size()) return;
  on_gpu_ = members_[rank].on_gpu = true;
  members_[rank].followed = device.followed();
}

void Communicator::UpdateExpected(int rank) {
  const Member& member = members_[rank];
  collectives_.matcher.SetExpected(rank, !member.left && !member.silent && !member.dropped &&
                                             !member.runs_apart && !member.captured);
  Advance(collectives_);
}

std::optional<Participant> Communicator::Leave(int rank, uint64_t process) {
  if (!Holds(process, rank)) return std::nullopt;
  members_[rank].left = true;
  --present_;
  UpdateExpected(rank);
  return members_[rank].who;
}

bool Communicator::Holds(uint64_t process, int rank) const {
  if (rank < 0 || rank >= size()) return false;
  const Member& member = members_[rank];
  return member.who && member.who->process == process && !member.left;
}

bool Communicator::Add(const proto::Call& call, absl::Span<const int> ranks,
                       const EventStamp& stamp) {
  if (IsMeeting(call.signature().operation())) {
    for (const int rank : ranks) members_[rank].meetings = call.sequence();
    return false;
  }
  if (!first_call_) first_call_ = stamp.now;
  const bool transfer = IsTransfer(call.signature());
  absl::InlinedVector<int, 16> moved;
  for (const int rank : ranks) {
    members_[rank].has_called = true;
    if (transfer) continue;
    members_[rank].last_heard = stamp.ordinal;
    if (call.discarded()) {
      discarded_[rank] = call;
    } else if (collectives_.matcher.Reach(rank, call.sequence())) {
      moved.push_back(rank);
    }
  }
  const bool changed = transfer ? AddTransfer(call, stamp)
                                : !moved.empty() && AddTo(collectives_, call, moved, stamp);
  for (const int rank : ranks) {
    Member& member = members_[rank];
    const bool captures = call.after_capture() && !std::exchange(member.captured, true);
    captured_ |= captures;
    if ((!transfer && std::exchange(member.dropped, false)) || captures) UpdateExpected(rank);
  }
  return changed;
}

bool Communicator::AddTransfer(const proto::Call& call, const EventStamp& stamp) {
  const proto::Signature& signature = call.signature();
  const bool sends = signature.operation() == proto::SEND;
  const int receiver = sends ? signature.peer() : call.rank();
  // Which send it took is unknown, so later ones to this rank cannot be paired either.
  if (!sends && signature.peer() < 0) {
    any_source_receivers_.insert(receiver);
    std::erase_if(transfers_, [&](const auto& entry) {
      return std::get<1>(entry.first) == receiver && entry.second.divergences.empty();
    });
  }
  if (any_source_receivers_.contains(receiver)) {
    tally_.from_any_source += !sends;
    return false;
  }
  if (signature.peer() < 0 || signature.peer() >= size() || call.sequence() == 0) return false;

  const Channel channel = {sends ? call.rank() : signature.peer(), receiver, signature.tag()};
  auto entry = transfers_.find(channel);
  if (entry == transfers_.end()) {
    entry =
        transfers_
            .emplace(channel, Sequence{{2, kTransferHistory, tally_.bytes, call.sequence() - 1}})
            .first;
  }
  Sequence& sequence = entry->second;
  sequence.last_heard[sends ? kSender : kReceiver] = stamp.ordinal;
  const bool changed = sequence.matcher.Reach(sends ? kSender : kReceiver, call.sequence()) &&
                       AddTo(sequence, call, {call.rank()}, stamp);
  // A program may use each tag only once.
  if (signature.tag() != 0 && sequence.matcher.pending() == 0 && sequence.divergences.empty()) {
    transfers_.erase(entry);
  }
  return changed;
}

bool Communicator::AddTo(Sequence& sequence, const proto::Call& call, absl::Span<const int> ranks,
                         const EventStamp& stamp) {
  const std::shared_ptr<Position> position = sequence.matcher.Open(call.sequence());
  bool changed = false;
  if (position != nullptr) {
    const Variant& added = position->Add(call, ranks);
    // Past a mismatch the calls are out of step, and are kept only to explain it.
    if (!position->mismatched && call.sequence() < sequence.matcher.halted_at()) {
      Agreement agreement = Judge(*position, added, job_.definitions);
      if (agreement == Agreement::kDisagree && position->after_capture()) {
        agreement = Agreement::kSuspect;
      }
      if (agreement == Agreement::kDisagree || (agreement == Agreement::kSuspect && !warned_)) {
        Diverge(sequence, position, agreement == Agreement::kDisagree, stamp);
        changed = true;
      }
      if (position->callers == size()) NoteKeys(*position);
    }
    for (Divergence& divergence : sequence.divergences) {
      if (divergence.at == position) KeepNotes(divergence, call, ranks);
    }
  }
  Advance(sequence);
  return Settle(sequence, stamp.now) || changed;
}

void Communicator::Diverge(Sequence& sequence, const std::shared_ptr<Position>& at, bool certain,
                           const EventStamp& stamp) {
  Divergence divergence = {at, sequence.matcher.Before(at->sequence), stamp, certain};
  for (const Variant& variant : at->variants) KeepNotes(divergence, variant.call, variant.ranks);
  auto& known = sequence.divergences;
  std::erase_if(known, [&](const Divergence& other) { return other.at == at; });
  warned_ |= !certain;
  at->mismatched = certain;

  const auto kind_of = [&](const Divergence& each) {
    return Compare(each, sequence.matcher.After(each.at->sequence), job_.definitions).kind;
  };
  const Kind kind = kind_of(divergence);
  if (certain && !job_.policy.tolerated.contains(kind)) {
    // A slower rank can show that the trouble began earlier than was thought.
    std::erase_if(known,
                  [&](const Divergence& other) { return other.at->sequence > at->sequence; });
    sequence.matcher.HaltAt(at->sequence);
  } else if (absl::c_any_of(known, [&](const Divergence& other) {
               return other.certain == certain && kind_of(other) == kind;
             })) {
    return;
  }
  known.push_back(std::move(divergence));
}

// Copies the callers' notes now, since those of later steps will push them out.
void Communicator::KeepNotes(Divergence& divergence, const proto::Call& call,
                             absl::Span<const int> ranks) {
  int64_t first_step = INT64_MAX;
  for (const Variant& variant : divergence.at->variants) {
    first_step = std::min(first_step, variant.call.step());
  }
  for (const int rank : ranks) {
    // For a rank that is steps ahead of its peers, the cause may lie in their step.
    divergence.notes[rank] =
        job_.processes.Notes(*members_[rank].who, call.thread(), first_step, call.step());
    const auto empty = discarded_.find(rank);
    if (empty != discarded_.end() && empty->second.sequence() == divergence.at->sequence &&
        !IsTransfer(call.signature())) {
      divergence.discarded[rank] = empty->second;
    }
  }
}

void Communicator::Advance(Sequence& sequence) {
  sequence.matcher.Advance();
  tally_.checked += sequence.matcher.TakeChecked();
  (captured_ ? tally_.after_capture : tally_.unchecked) += sequence.matcher.TakeUnchecked();
}

void Communicator::NoteKeys(const Position& position) {
  const proto::Call& call = position.variants.front().call;
  const bool shared = absl::c_all_of(position.variants, [&](const Variant& variant) {
    return variant.call.keys() == call.keys();
  });
  if (call.keys() == 0 || call.step() < 0 || !shared || position.mismatched) return;
  if (steps_with_keys_.size() >= kMaxKeyLists) steps_with_keys_.clear();
  const auto [entry, fresh] = steps_with_keys_.try_emplace(call.keys());
  if (fresh || call.step() > entry->second.last() + 1) entry->second.set_first(call.step());
  entry->second.set_last(call.step());
}

bool Communicator::Settle(Sequence& sequence, absl::Time now) {
  bool changed = false;
  for (Divergence& divergence : sequence.divergences) {
    if (divergence.settled) continue;
    const auto to_come = [&](int rank) {
      // One whose agent has only just gone silent may be heard of again in time.
      const bool may_come =
          members_[rank].who ? !members_[rank].left : sequence.matcher.expected(rank);
      return may_come && sequence.matcher.reached(rank) < divergence.at->sequence;
    };
    // The search goes round from the rank that was missing last time.
    int here = &sequence == &collectives_ ? 0 : size();
    for (; here < size() && !to_come(divergence.missing); ++here) {
      divergence.missing = (divergence.missing + 1) % size();
    }
    divergence.settled = here == size() || now - divergence.proof.now >= kSettleTime;
    changed |= divergence.settled;
  }
  return changed;
}

bool Communicator::Tick(absl::Time now) {
  // If every known member has left with no call, the time for the others to join starts now.
  if (!first_call_ && present_ == 0) first_call_ = now;
  if (!gave_up_on_absent_ && first_call_ && now - *first_call_ >= join_time_) {
    gave_up_on_absent_ = true;
    for (int rank = 0; rank < size(); ++rank) {
      if (!members_[rank].who) collectives_.matcher.SetExpected(rank, false);
    }
    Advance(collectives_);
  }
  return Settle(collectives_, now);
}

uint64_t Communicator::pending() const {
  const auto pending = [](const Sequence& sequence) {
    return sequence.matcher.halted() ? 0 : sequence.matcher.pending();
  };
  uint64_t total = pending(collectives_);
  for (const auto& [channel, sequence] : transfers_) total += pending(sequence);
  return total;
}

bool Communicator::finished() const {
  const auto came = [](const Member& member) { return member.who.has_value(); };
  return present_ == 0 && (gave_up_on_absent_ || absl::c_all_of(members_, came)) &&
         collectives_.divergences.empty() &&
         absl::c_all_of(transfers_, [](const auto& t) { return t.second.divergences.empty(); });
}

void Communicator::ForEachDivergence(
    absl::FunctionRef<void(const Divergence&, const SequenceMatcher&)> visit) const {
  for (const Divergence& each : collectives_.divergences) visit(each, collectives_.matcher);
  for (const auto& [channel, sequence] : transfers_) {
    for (const Divergence& each : sequence.divergences) visit(each, sequence.matcher);
  }
}

const proto::StepRange* Communicator::StepsWithKeys(uint64_t keys) const {
  const auto steps = steps_with_keys_.find(keys);
  return steps == steps_with_keys_.end() ? nullptr : &steps->second;
}

uint64_t Communicator::HaltedBy() const {
  const auto witness = [](const Sequence& sequence) {
    return sequence.matcher.halted() && !sequence.divergences.empty()
               ? sequence.divergences.back().proof.process
               : 0;
  };
  uint64_t process = witness(collectives_);
  for (const auto& [channel, sequence] : transfers_) process = std::max(process, witness(sequence));
  return process;
}

int Communicator::GlobalRank(int rank) const {
  if (rank < 0 || rank >= size()) return rank;
  if (members_[rank].who) return job_.processes.GlobalRank(*members_[rank].who);
  return listed_members_.empty() ? rank : listed_members_[rank];
}

}  // namespace rankwatch
