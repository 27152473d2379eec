// The part of Communicator that tells who is still to make which call.

#include <algorithm>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/hash/hash.h"
#include "watchdog/analysis/calls/communicator.h"

namespace rankwatch {
namespace {

// `rank` made the call, which may be the record of another rank's.
proto::AwaitedCall Awaited(const proto::Call& made, int rank) {
  proto::AwaitedCall call;
  call.set_communicator(made.communicator());
  call.set_rank(rank);
  call.set_operation(made.signature().operation());
  call.set_sequence(made.sequence());
  call.set_peer(made.signature().peer());
  call.set_tag(made.signature().tag());
  return call;
}

}  // namespace

const Communicator::Sequence* Communicator::SequenceOf(const proto::AwaitedCall& call) const {
  if (!IsTransfer(call.operation())) return &collectives_;
  const auto entry = transfers_.find(call.operation() == proto::SEND
                                         ? Channel(call.rank(), call.peer(), call.tag())
                                         : Channel(call.peer(), call.rank(), call.tag()));
  return entry == transfers_.end() ? nullptr : &entry->second;
}

std::optional<bool> Communicator::Made(const proto::AwaitedCall& call, int rank) const {
  const Member& member = members_[rank];
  const bool transfer = IsTransfer(call.operation());
  const int receiver = call.operation() == proto::SEND ? call.peer() : call.rank();
  if (!member.who || call.sequence() == 0 ||
      (transfer && any_source_receivers_.contains(receiver))) {
    return std::nullopt;
  }
  // Replays of a graph are not counted, on either side.
  if (member.captured || members_[call.rank()].captured) return std::nullopt;
  const Sequence* sequence = SequenceOf(call);
  // A tag's channel is dropped once its calls have all been paired.
  if (sequence == nullptr) return call.tag() != 0 ? std::optional(true) : std::nullopt;
  const int index = !transfer ? rank : call.operation() == proto::SEND ? kReceiver : kSender;
  if (sequence->matcher.reached(index) >= call.sequence()) return true;
  const bool may_be_lost = job_.life(member.who->process).last_drop >
                           (transfer ? sequence->last_heard[index] : member.last_heard);
  return may_be_lost ? std::nullopt : std::optional(false);
}

const proto::Call* Communicator::Find(const proto::AwaitedCall& call) const {
  const Sequence* sequence = IsMeeting(call.operation()) ? nullptr : SequenceOf(call);
  const Position* position = sequence != nullptr ? sequence->matcher.At(call.sequence()) : nullptr;
  return position != nullptr ? position->CallOf(call.rank()) : nullptr;
}

std::optional<proto::AwaitedCall> Communicator::Unanswered() const {
  uint64_t first = UINT64_MAX;
  for (int rank = 0; present_ < size() && rank < size(); ++rank) {
    if (members_[rank].left) first = std::min(first, collectives_.matcher.reached(rank) + 1);
  }
  const Position* position = collectives_.matcher.At(first);
  if (position == nullptr || position->variants.empty()) return std::nullopt;
  const proto::Call& made = position->variants.front().call;
  return Awaited(made, made.rank());
}

bool Communicator::Connects(const proto::AwaitedCall& call, int rank) const {
  if (!IsTransfer(call.operation())) return members_[rank].has_called;
  const auto has = [&](const Channel& channel, int end) {
    const auto entry = transfers_.find(channel);
    return entry != transfers_.end() && entry->second.matcher.reached(end) > 0;
  };
  return has({rank, call.rank(), 0}, kSender) || has({call.rank(), rank, 0}, kReceiver);
}

std::optional<bool> Communicator::Came(const proto::AwaitedCall& meeting, int rank) const {
  const Member& member = members_[rank];
  if (meeting.sequence() == 0 || members_[meeting.rank()].meetings < meeting.sequence()) {
    return std::nullopt;
  }
  if (member.meetings >= meeting.sequence()) return true;
  const bool may_be_lost = job_.summarised || job_.life(member.who->process).last_drop != 0;
  return may_be_lost ? std::nullopt : std::optional(false);
}

bool Communicator::NeedsAllMembers(uint64_t sequence) const {
  for (uint64_t each = verified() + 1; each <= sequence; ++each) {
    const Position* position = collectives_.matcher.At(each);
    if (position == nullptr) break;
    if (position->variants.empty()) continue;
    const proto::Signature& signature = position->variants.front().call.signature();
    const bool idle = signature.operation() == proto::ALL_TO_ALL && signature.count() == 0;
    if (!HasRoot(signature.operation()) && !IsRagged(signature) && !idle) return true;
  }
  return false;
}

bool Communicator::Counted(int rank) const {
  const Member& member = members_[rank];
  return member.who && !member.captured &&
         !(member.left && job_.life(member.who->process).ever_failed);
}

void Communicator::ListUnmetCalls(absl::Duration age, absl::Time now, Lives& lives) {
  // `least` is how far all members have come.
  const auto list = [&](Sequence& sequence, uint64_t least) {
    const Position* position = sequence.matcher.At(least + 1);
    const uint64_t unmet = position != nullptr ? position->sequence : 0;
    if (std::exchange(sequence.unmet, unmet) != unmet) sequence.unmet_since = now;
    if (unmet == 0 || now - sequence.unmet_since < age) return;
    for (const Variant& variant : position->variants) {
      for (const int rank : variant.ranks) {
        const Member& member = members_[rank];
        const auto life = lives.find(member.who->process);
        if (!member.on_gpu || member.left || member.captured || life == lives.end() ||
            life->second.gone()) {
          continue;
        }
        proto::Wait wait;
        const proto::AwaitedCall& call = *wait.add_calls() = Awaited(variant.call, rank);
        wait.set_id(absl::HashOf(call.communicator(), call.operation(), unmet, call.peer()));
        wait.set_site(variant.call.site());
        wait.set_step(variant.call.step());
        life->second.unmet.push_back({{std::move(wait), sequence.unmet_since}, member.followed});
      }
    }
  };
  if (!on_gpu_) return;
  uint64_t least = UINT64_MAX - 1;
  for (int rank = 0; rank < size(); ++rank) {
    if (Counted(rank)) least = std::min(least, reached(rank));
  }
  list(collectives_, least);
  for (auto& [channel, sequence] : transfers_) {
    if (!Counted(std::get<0>(channel)) || !Counted(std::get<1>(channel))) continue;
    list(sequence,
         std::min(sequence.matcher.reached(kSender), sequence.matcher.reached(kReceiver)));
  }
}

}  // namespace rankwatch
