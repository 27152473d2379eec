#ifndef WATCHDOG_AGENT_JOURNALS_MISMATCH_PRECHECK_H_
#define WATCHDOG_AGENT_JOURNALS_MISMATCH_PRECHECK_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "collectives/journal/reader.h"
#include "watchdog/agent/journals/decoder.h"

namespace rankwatch {

// Looks ahead in an agent's journals for what should not wait for the next batch, at a small part
// of the cost of sending it. It proves nothing: what it misses is only found later.
class MismatchPrecheck {
 public:
  // True for a collective that another rank made differently, and for the rare kinds of entry.
  bool IsUrgent(const journal::Entry& entry, const Decoder::Members& members);

  // For an agent with one rank, whose calls only the coordinator can compare. True once they have
  // paused, as they do at a mismatch that hangs. A run of calls is sent whole, which costs less.
  bool HasPaused(uint64_t now_ns) const;

  // All that it has been shown is being sent.
  void NoticeRead() { last_call_ns_.reset(); }

 private:
  struct Seen {
    uint64_t position;  // Hashes: of the communicator and the sequence number, and of the call.
    uint64_t call;
  };
  std::vector<Seen> seen_ = std::vector<Seen>(4096);
  std::optional<uint64_t> last_call_ns_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_JOURNALS_MISMATCH_PRECHECK_H_
