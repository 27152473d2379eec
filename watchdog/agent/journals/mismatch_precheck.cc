#include "watchdog/agent/journals/mismatch_precheck.h"

#include <cstring>

#include "absl/hash/hash.h"

namespace rankwatch {

bool MismatchPrecheck::IsUrgent(const journal::Entry& entry, const Decoder::Members& members) {
  using enum journal::Type;
  if (entry.type == kMark || entry.type == kNote || entry.type == kReplica) return false;
  journal::Call call;
  if (entry.type != kCall || entry.payload.size() < sizeof call) return true;
  std::memcpy(&call, entry.payload.data(), sizeof call);
  last_call_ns_ = call.time_ns;
  const auto member = members.find(call.member);
  if (member == members.end()) return true;
  if (call.discarded != 0 || call.operation == proto::SEND || call.operation == proto::RECV) {
    return false;
  }

  const uint64_t first = absl::HashOf(member->second.communicator());
  const Seen own = {first + call.sequence,
                    absl::HashOf(call.operation, call.data_type, call.count, call.reduction,
                                 call.peer, call.key, call.keys, call.dim_order)};
  Seen& seen = seen_[own.position % seen_.size()];
  if (seen.position != own.position) seen = own;
  return seen.call != own.call;
}

bool MismatchPrecheck::HasPaused(uint64_t now_ns) const {
  constexpr uint64_t kPauseNs = 1'000'000;
  return last_call_ns_ && now_ns >= *last_call_ns_ + kPauseNs;
}

}  // namespace rankwatch
