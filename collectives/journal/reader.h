#ifndef COLLECTIVES_JOURNAL_READER_H_
#define COLLECTIVES_JOURNAL_READER_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "collectives/journal/format.h"

namespace rankwatch::journal {

struct Entry {
  Type type;
  std::string_view payload;  // Valid until the next call of Reader::Next or Peek.
};

// The agent's side of a journal. The process may have overwritten any byte of it, so nothing read
// is trusted.
class Reader {
 public:
  // Returns nothing if the memory is not a journal of this version.
  static std::optional<Reader> Open(void* memory, size_t bytes);

  // Returns the next complete entry, if there is one.
  std::optional<Entry> Next();

  // Returns the entry after those that have been read or peeked at, and leaves it for Next.
  std::optional<Entry> Peek();

  // Whether an impossible entry was met. Nothing more is read after that.
  bool damaged() const { return damaged_; }

  // These take effect at the latest with the next WakeGate.
  void SetVerified(MemberId member, uint64_t sequence);
  // The call that a gate is waiting for, or zero.
  uint64_t Awaited(MemberId member) const;
  void SetGateState(GateState state) { header_->gate_state = state; }
  void WakeGate();

  // The waits that stand now. One that is just changing is left out.
  std::vector<Wait> Waits() const;

  const Header& header() const { return *header_; }

 private:
  Reader(Header* header, size_t ring_bytes);

  std::optional<Entry> CopyAt(uint64_t offset);

  // Gives the room of what has been read back to the writers.
  void Release();

  Header* header_;
  char* ring_;
  size_t ring_bytes_;
  uint64_t tail_ = 0, peeked_ = 0;
  // The header's offsets are seldom touched, since each touch costs a writer a cache miss.
  uint64_t head_ = 0, released_ = 0;
  bool damaged_ = false;
  std::string entry_;
};

}  // namespace rankwatch::journal

#endif  // COLLECTIVES_JOURNAL_READER_H_
