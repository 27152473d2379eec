#include "collectives/journal/reader.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include "collectives/journal/futex.h"

namespace rankwatch::journal {

std::optional<Reader> Reader::Open(void* memory, size_t bytes) {
  if (bytes < sizeof(Header) + 8 || !std::has_single_bit(bytes - sizeof(Header))) {
    return std::nullopt;
  }
  auto* header = static_cast<Header*>(memory);
  if (header->magic != kMagic) return std::nullopt;
  return Reader(header, bytes - sizeof(Header));
}

Reader::Reader(Header* header, size_t ring_bytes)
    : header_(header), ring_(reinterpret_cast<char*>(header + 1)), ring_bytes_(ring_bytes) {}

std::optional<Entry> Reader::CopyAt(uint64_t offset) {
  if (damaged_) return std::nullopt;
  const size_t start = offset & (ring_bytes_ - 1);
  const uint64_t first_word =
      std::atomic_ref(*reinterpret_cast<uint64_t*>(ring_ + start)).load(std::memory_order_acquire);
  if (first_word == 0) return std::nullopt;

  const size_t payload_bytes = first_word & UINT32_MAX;
  const size_t entry_bytes = EntryBytes(payload_bytes);
  if (offset + entry_bytes > head_) head_ = header_->head.load();
  if (payload_bytes > kMaxPayloadBytes || entry_bytes > ring_bytes_ ||
      offset + entry_bytes > head_) {
    damaged_ = offset == tail_;
    return std::nullopt;
  }
  const size_t before_wrap = std::min(entry_bytes, ring_bytes_ - start);
  entry_.assign(ring_ + start, before_wrap).append(ring_, entry_bytes - before_wrap);
  return Entry{static_cast<Type>(first_word >> 32),
               std::string_view(entry_).substr(8, payload_bytes)};
}

std::optional<Entry> Reader::Peek() {
  peeked_ = std::max(peeked_, tail_);
  const std::optional<Entry> entry = CopyAt(peeked_);
  if (entry) peeked_ += entry_.size();
  return entry;
}

std::optional<Entry> Reader::Next() {
  const std::optional<Entry> entry = CopyAt(tail_);
  if (entry) {
    const size_t start = tail_ & (ring_bytes_ - 1);
    const size_t before_wrap = std::min(entry_.size(), ring_bytes_ - start);
    std::memset(ring_ + start, 0, before_wrap);
    std::memset(ring_, 0, entry_.size() - before_wrap);
    tail_ += entry_.size();
  }
  if (!entry || tail_ - released_ >= ring_bytes_ / 64) Release();
  return entry;
}

void Reader::Release() {
  if (released_ != tail_) header_->tail.store(released_ = tail_, std::memory_order_release);
}

void Reader::SetVerified(MemberId member, uint64_t sequence) {
  VerifiedCall& call = header_->verified[SlotOf(member)];
  call.sequence = sequence;
  call.member.store(member, std::memory_order_release);
}

uint64_t Reader::Awaited(MemberId member) const {
  const VerifiedCall& call = header_->verified[SlotOf(member)];
  const uint64_t awaited = header_->awaited[SlotOf(member)];
  return call.member == member && call.sequence >= awaited ? 0 : awaited;
}

void Reader::WakeGate() { AdvanceAndWake(header_->gate_epoch); }

std::vector<Wait> Reader::Waits() const {
  std::vector<Wait> waits;
  for (WaitSlot& slot : header_->waits) {
    const uint32_t version = slot.version.load(std::memory_order_acquire);
    // Slots are taken in order, so none has been used after one that has not.
    if (version == 0 && !slot.taken) break;
    if (version % 2 != 0 || slot.wait.count == 0) continue;
    const Wait wait = slot.wait;
    // A read-modify-write, so that the copy cannot be moved after it.
    if (slot.version.fetch_add(0) == version) waits.push_back(wait);
  }
  return waits;
}

}  // namespace rankwatch::journal
