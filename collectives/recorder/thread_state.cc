#include "collectives/recorder/thread_state.h"

#include <atomic>

namespace rankwatch::recorder {
namespace {

constinit std::atomic<uint32_t> threads_seen = 0;
constinit std::atomic<int64_t> latest_step = -1;

}  // namespace

ThreadState& ThreadState::Get() {
  static constinit thread_local ThreadState state;
  return state;
}

uint32_t ThreadState::id() {
  if (id_ == 0) id_ = ++threads_seen;
  return id_;
}

int64_t ThreadState::step() const {
  return steps_marked_ > 0 ? steps_marked_ - 1 : latest_step.load();
}

void ThreadState::StartStep() { latest_step = steps_marked_++; }

Label& ThreadState::NextLabel() {
  if (label_taken_by_ != 0) ClearLabel();
  return label_;
}

Label ThreadState::TakeLabel(uint32_t local_rank) {
  const uint64_t bit = uint64_t{1} << local_rank % 64;
  if ((label_taken_by_ & bit) != 0) return {};
  label_taken_by_ |= bit;
  return label_;
}

void ThreadState::ClearLabel() {
  label_ = {};
  label_taken_by_ = 0;
}

}  // namespace rankwatch::recorder
