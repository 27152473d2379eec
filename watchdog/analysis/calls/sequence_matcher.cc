#include "watchdog/analysis/calls/sequence_matcher.h"

#include <algorithm>

#include "absl/algorithm/container.h"
#include "watchdog/wire/calls.h"

namespace rankwatch {
namespace {

// With what a communicator keeps beside them.
constexpr int64_t kMatcherBytes = 1024, kMemberBytes = 96;
constexpr int64_t kPositionBytes = 128, kVariantBytes = 384, kRankBytes = 6;

}  // namespace

const Variant& Position::Add(const proto::Call& call, absl::Span<const int> ranks) {
  callers += static_cast<int>(ranks.size());
  auto variant =
      std::ranges::find_if(variants, [&](const Variant& v) { return Identical(v.call, call); });
  if (variant == variants.end()) {
    variant = variants.insert(variant, {call});
    memory.Add(kVariantBytes + call.ByteSizeLong() + 16 * call.signature().send_counts_size());
  }
  variant->ranks.insert(variant->ranks.end(), ranks.begin(), ranks.end());
  memory.Add(std::ssize(ranks) * kRankBytes);
  return *variant;
}

void Position::ForgetRanks() {
  memory.Add(-std::ssize(std::exchange(variants.front().ranks, {})) * kRankBytes);
}

const proto::Call* Position::CallOf(int rank) const {
  for (const Variant& variant : variants) {
    if (variant.ranks.empty() || absl::c_linear_search(variant.ranks, rank)) return &variant.call;
  }
  return nullptr;
}

bool Position::after_capture() const {
  return absl::c_any_of(variants, [](const Variant& each) { return each.call.after_capture(); });
}

SequenceMatcher::SequenceMatcher(int members, size_t history, int64_t& account, uint64_t verified)
    : memory_(account, kMatcherBytes + members * kMemberBytes),
      members_(members, Member{verified}),
      history_(history),
      first_(verified + 1),
      verified_(verified),
      laggards_(members) {}

bool SequenceMatcher::Reach(int index, uint64_t sequence) {
  Member& member = members_[index];
  if (sequence <= member.reached || sequence > kNever / 2) return false;
  if (member.expected && member.reached <= verified_ && sequence > verified_) --laggards_;
  member.reached = sequence;
  return true;
}

std::shared_ptr<Position> SequenceMatcher::Open(uint64_t sequence) {
  if (sequence < first_ || (sequence > halted_at_ && sequence - halted_at_ > kKeptPastHalt)) {
    return nullptr;
  }
  if (sequence > verified_ + kMaxWindow) {
    if (halted()) return nullptr;
    VerifyUpTo(sequence - kMaxWindow / 2);
  }
  while (first_ + window_.size() <= sequence) {
    window_.push_back(std::make_shared<Position>(
        first_ + window_.size(), MemoryReservation(memory_.account(), kPositionBytes)));
  }
  return window_[sequence - first_];
}

void SequenceMatcher::Resume(int member, uint64_t after, uint64_t counted) {
  counted_ = std::max(counted_, counted);
  if (Reach(member, after) && window_.empty() && after > verified_) VerifyUpTo(after);
}

void SequenceMatcher::SetExpected(int index, bool expected) {
  Member& member = members_[index];
  if (member.expected != expected && member.reached <= verified_) laggards_ += expected ? 1 : -1;
  member.expected = expected;
}

void SequenceMatcher::HaltAt(uint64_t sequence) { halted_at_ = std::min(halted_at_, sequence); }

void SequenceMatcher::Advance() {
  if (laggards_ > 0 || verified_ + 1 >= halted_at_) return;
  uint64_t slowest = std::min(verified_ + pending(), halted_at_ - 1);
  for (const Member& member : members_) {
    if (member.expected) slowest = std::min(slowest, member.reached);
  }
  VerifyUpTo(slowest);
}

void SequenceMatcher::VerifyUpTo(uint64_t sequence) {
  for (const uint64_t last = std::min(sequence, verified_ + pending()); verified_ < last;) {
    Position& position = *window_[++verified_ - first_];
    const bool complete = position.callers == std::ssize(members_);
    if (position.mismatched) continue;
    if (verified_ > counted_) ++(complete ? checked_ : unchecked_);
    if (complete && position.variants.size() == 1) position.ForgetRanks();
  }
  if (verified_ < sequence) {
    unchecked_ += sequence - std::clamp(counted_, verified_, sequence);
    verified_ = sequence;
    window_.clear();
    first_ = sequence + 1;
  }
  for (; first_ + history_ <= verified_; ++first_) window_.pop_front();
  laggards_ = static_cast<int>(std::ranges::count_if(members_, [&](const Member& member) {
    return member.expected && member.reached <= verified_;
  }));
}

Positions SequenceMatcher::Before(uint64_t sequence) const {
  const size_t end = std::clamp(sequence, first_, first_ + window_.size()) - first_;
  return {window_.begin() + (end - std::min(end, history_)), window_.begin() + end};
}

Positions SequenceMatcher::After(uint64_t sequence) const {
  if (sequence < first_ || sequence >= first_ + window_.size()) return {};
  const auto start = window_.begin() + (sequence + 1 - first_);
  return {start, start + std::min<size_t>(window_.end() - start, kKeptPastHalt)};
}

}  // namespace rankwatch
