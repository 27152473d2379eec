#ifndef WATCHDOG_WIRE_CALLS_H_
#define WATCHDOG_WIRE_CALLS_H_

#include <algorithm>
#include <cstdint>
#include <tuple>

#include "proto/events.pb.h"

namespace rankwatch {

inline bool IsTransfer(proto::Operation operation) {
  return operation == proto::SEND || operation == proto::RECV;
}
inline bool IsTransfer(const proto::Signature& signature) {
  return IsTransfer(signature.operation());
}

inline bool IsMeeting(proto::Operation operation) { return operation >= proto::CONNECT; }

// See proto::Signature::tag.
inline constexpr int kBatchedTag = -1;

// Whether one of two ranks' calls at the same position can stand for both.
inline bool Identical(const proto::Call& a, const proto::Call& b) {
  const auto fields = [](const proto::Call& call) {
    const proto::Signature& s = call.signature();
    return std::tuple(s.operation(), s.data_type(), s.count(), s.sizes_unknown(), s.reduction(),
                      s.peer(), call.key(), call.keys(), call.key_origin(), call.keys_remembered(),
                      call.site(), call.step(), call.thread(), call.after_capture());
  };
  // Counts by peer mean something else for each rank, even when they are equal.
  return fields(a) == fields(b) && a.signature().send_counts().empty() &&
         b.signature().send_counts().empty() &&
         std::ranges::equal(a.signature().shape(), b.signature().shape()) &&
         std::ranges::equal(a.signature().dim_order(), b.signature().dim_order());
}

// Whether the event is a call by the same ranks as the event before it.
inline bool Continues(const proto::Event& event) {
  return event.has_call() && event.process() == 0;
}

// Whether both events are calls of the same ranks on one communicator.
inline bool SameCallers(const proto::Event& a, const proto::Event& b) {
  return a.has_call() && b.has_call() && a.process() == b.process() &&
         a.call().communicator() == b.call().communicator() && a.call().rank() == b.call().rank() &&
         std::ranges::equal(a.call().also_ranks(), b.call().also_ranks()) &&
         std::ranges::equal(a.call().also_processes(), b.call().also_processes());
}

// Calls `visit` with the process and the rank of each rank that made the event's call.
template <typename Visit>
void ForEachCaller(const proto::Event& event, Visit visit) {
  const proto::Call& call = event.call();
  visit(event.process(), call.rank());
  for (int i = 0; i < std::min(call.also_ranks_size(), call.also_processes_size()); ++i) {
    visit(call.also_processes(i), call.also_ranks(i));
  }
}

}  // namespace rankwatch

#endif  // WATCHDOG_WIRE_CALLS_H_
