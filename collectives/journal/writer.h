#ifndef COLLECTIVES_JOURNAL_WRITER_H_
#define COLLECTIVES_JOURNAL_WRITER_H_

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "collectives/journal/format.h"

namespace rankwatch::journal {

// The process's side of a journal. Thread-safe, and takes no lock.
class Writer {
 public:
  constexpr Writer() = default;

  // `memory` is zeroed, and has room for a Header and a ring of `ring_bytes`, a power of two.
  Writer(void* memory, size_t ring_bytes);

  // Appends `record` followed by `trailer`. Returns false if there was no room.
  template <typename Record>
  bool Append(Type type, const Record& record, std::string_view trailer = {}) {
    return AppendBytes(type, {reinterpret_cast<const char*>(&record), sizeof record}, trailer);
  }

  // The sequence number up to which the agent has verified the member's collectives.
  uint64_t Verified(MemberId member) const;

  // Sleeps until the gate's epoch is no longer `epoch`, for at most `timeout_ns`.
  void WaitForGate(uint32_t epoch, int64_t timeout_ns) const;

  Header& header() const { return *header_; }

 private:
  bool AppendBytes(Type type, std::string_view record, std::string_view trailer);
  void Copy(uint64_t offset, std::string_view bytes);

  Header* header_ = nullptr;
  char* ring_ = nullptr;
  size_t ring_bytes_ = 0;
};

}  // namespace rankwatch::journal

#endif  // COLLECTIVES_JOURNAL_WRITER_H_
