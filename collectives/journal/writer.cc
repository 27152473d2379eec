#include "collectives/journal/writer.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "collectives/journal/futex.h"

namespace rankwatch::journal {
namespace {

constexpr size_t kPrefetchBytes = 512;

}  // namespace

Writer::Writer(void* memory, size_t ring_bytes)
    : header_(static_cast<Header*>(memory)),
      ring_(static_cast<char*>(memory) + sizeof(Header)),
      ring_bytes_(ring_bytes) {
  header_->magic = kMagic;
}

bool Writer::AppendBytes(Type type, std::string_view record, std::string_view trailer) {
  const size_t payload_bytes = record.size() + trailer.size();
  const size_t entry_bytes = EntryBytes(payload_bytes);
  // The last quarter is kept for the rare entries that give meaning to all later ones.
  const bool frequent =
      type == Type::kCall || type == Type::kMark || type == Type::kNote || type == Type::kNonFinite;
  const size_t limit = frequent ? ring_bytes_ / 4 * 3 : ring_bytes_;

  uint64_t head = 0;
  do {
    // The tail is read first, so that it cannot be past the head.
    const uint64_t tail = header_->tail.load(std::memory_order_acquire);
    head = header_->head.load(std::memory_order_relaxed);
    if (payload_bytes > kMaxPayloadBytes || head - tail + entry_bytes > limit) {
      header_->dropped.fetch_add(1, std::memory_order_relaxed);
      return false;
    }
  } while (
      !header_->head.compare_exchange_weak(head, head + entry_bytes, std::memory_order_relaxed));

  // The agent has zeroed what comes next, so those lines are in its cache.
  for (const size_t ahead : {kPrefetchBytes, kPrefetchBytes + 64}) {
    __builtin_prefetch(ring_ + ((head + ahead) & (ring_bytes_ - 1)), /*rw=*/1);
  }
  Copy(head + 8, record);
  Copy(head + 8 + record.size(), trailer);
  auto& first_word = *reinterpret_cast<uint64_t*>(ring_ + (head & (ring_bytes_ - 1)));
  std::atomic_ref(first_word)
      .store(payload_bytes | static_cast<uint64_t>(type) << 32, std::memory_order_release);
  return true;
}

void Writer::Copy(uint64_t offset, std::string_view bytes) {
  if (bytes.empty()) return;
  const size_t start = offset & (ring_bytes_ - 1);
  const size_t before_wrap = ring_bytes_ - start;
  if (bytes.size() <= before_wrap) {
    std::memcpy(ring_ + start, bytes.data(), bytes.size());
  } else {
    std::memcpy(ring_ + start, bytes.data(), before_wrap);
    std::memcpy(ring_, bytes.data() + before_wrap, bytes.size() - before_wrap);
  }
}

uint64_t Writer::Verified(MemberId member) const {
  const VerifiedCall& call = header_->verified[SlotOf(member)];
  return call.member.load(std::memory_order_acquire) == member ? call.sequence.load() : 0;
}

void Writer::WaitForGate(uint32_t epoch, int64_t timeout_ns) const {
  WaitForChange(header_->gate_epoch, epoch, timeout_ns);
}

}  // namespace rankwatch::journal
