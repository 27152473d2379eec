#include "watchdog/analysis/sequence_matcher.h"

#include <algorithm>
#include <tuple>

namespace rankwatch {
namespace {

bool Identical(const proto::Call& a, const proto::Call& b) {
  const auto fields = [](const proto::Call& call) {
    const proto::Signature& s = call.signature();
    return std::tuple(s.operation(), s.data_type(), s.count(), s.reduction(), s.peer(), call.key(),
                      call.keys(), call.key_origin(), call.site(), call.step(), call.thread());
  };
  // Counts by peer mean something else for each rank, even when they are equal.
  return fields(a) == fields(b) && a.signature().send_counts().empty() &&
         b.signature().send_counts().empty() &&
         std::ranges::equal(a.signature().shape(), b.signature().shape());
}

}  // namespace

const Variant& Position::Add(const proto::Call& call) {
  ++callers;
  auto variant =
      std::ranges::find_if(variants, [&](const Variant& v) { return Identical(v.call, call); });
  if (variant == variants.end()) variant = variants.insert(variant, {call});
  variant->ranks.push_back(call.rank());
  return *variant;
}

const proto::Call* Position::CallOf(int rank) const {
  for (const Variant& variant : variants) {
    if (std::ranges::find(variant.ranks, rank) != variant.ranks.end()) return &variant.call;
  }
  return nullptr;
}

SequenceMatcher::SequenceMatcher(int members, size_t history, uint64_t verified)
    : members_(members, Member{verified}),
      history_(history),
      first_(verified + 1),
      verified_(verified),
      laggards_(members) {}

std::shared_ptr<Position> SequenceMatcher::Reach(int index, uint64_t sequence) {
  Member& member = members_[index];
  if (sequence <= member.reached || sequence > kNever / 2) return nullptr;
  if (member.expected && member.reached <= verified_ && sequence > verified_) --laggards_;
  member.reached = sequence;
  if (sequence < first_ || (sequence > halted_at_ && sequence - halted_at_ > kKeptPastHalt)) {
    return nullptr;
  }
  if (sequence > verified_ + kMaxWindow) {
    if (halted()) return nullptr;
    VerifyUpTo(sequence - kMaxWindow / 2);
  }
  while (first_ + window_.size() <= sequence) {
    window_.push_back(std::make_shared<Position>(first_ + window_.size()));
  }
  return window_[sequence - first_];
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
    const Position& position = *window_[++verified_ - first_];
    if (!position.mismatched) ++(position.callers == std::ssize(members_) ? checked_ : unchecked_);
  }
  if (verified_ < sequence) {
    unchecked_ += sequence - verified_;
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
