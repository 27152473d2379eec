#include "watchdog/trace/recent.h"

#include <algorithm>
#include <utility>

#include "watchdog/trace/frames.h"

namespace rankwatch::trace {

Recent::Recent(const proto::Hello& hello) : start_(FileHeader()) {
  proto::AgentMessage message;
  *message.mutable_hello() = hello;
  AppendFrame(message, start_);
}

void Recent::Add(const proto::AgentMessage& message, size_t segment_bytes) {
  if (message.batch().events().empty() && !message.batch().last()) return;
  const size_t limit = std::max(segment_bytes, 4 * summary_bytes_);
  if (frozen_) {
    if (newer_.size() < 2 * limit) AppendFrame(message, newer_);
    return;
  }
  if (newer_.size() >= limit) {
    older_.swap(newer_);
    newer_.clear();
    // A job's first agents had more room, before the others came.
    if (newer_.capacity() > 4 * limit) newer_.shrink_to_fit();
    AppendSummary(summary_, newer_);
    summary_bytes_ = newer_.size();
  }
  // A string that doubles would take up to twice the room, for each of a large job's agents.
  if (newer_.size() > limit / 4) newer_.reserve(limit + limit / 2);
  AppendFrame(message, newer_);
  summary_.Add(message.batch());
}

std::string Recent::TakeFile() {
  return start_ + std::exchange(older_, {}) + std::exchange(newer_, {});
}

}  // namespace rankwatch::trace
