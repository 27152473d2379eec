#include "collectives/nccl/group.h"

#include <pthread.h>

#include <bit>
#include <cstdlib>
#include <span>

#include "collectives/nccl/launch.h"
#include "collectives/recorder/gate.h"
#include "collectives/recorder/thread_state.h"

namespace rankwatch::nccl {
namespace {

using recorder::Call;
using recorder::Session;

void Record(Session& session, std::span<Call> calls) {
  const gpu::CudaDriver* driver = gpu::CudaDriver::Get();
  bool runs = false;
  for (Call& call : calls) {
    const auto stream = std::bit_cast<cudaStream_t>(call.lane);
    const bool captured = driver != nullptr && driver->Capturing(stream);
    call.after_capture = captured;
    const uint64_t sequence = recorder::RecordCall(session, call);
    // A captured call runs only when its graph is replayed, so nothing waits for it.
    if (sequence == 0 || call.discarded || captured) continue;
    runs = true;
    Launch::Get().Add(recorder::AwaitedCall(call, sequence), stream, call.site, /*own=*/true);
    if (!recorder::IsTransfer(call.operation)) {
      recorder::Await(session, call.member, sequence);
    }
  }
  if (runs && session.settings.check == recorder::Settings::Check::kOp) recorder::PassGate(session);
}

}  // namespace

void Group::Submit(Session& session, Call& call) {
  if (!open()) {
    Record(session, {&call, 1});
  } else if (Reserve()) {
    calls_[size_++] = call;
  } else {
    // An uncounted call would put every later one out of step.
    recorder::Leave(session, call.member);
  }
}

void Group::End(bool runs) {
  if (!open() || --depth_ > 0) return;
  if (!runs || spoiled_) {
    size_ = 0;
    Launch::Get().Clear();
  }
  spoiled_ = false;
  if (size_ == 0) return;
  recorder::ThreadState::Get().ClearLabel();
  if (Session* session = Session::Get()) Record(*session, {calls_, size_});
}

void Group::Ended(bool accepted) {
  if (open()) return;
  Session* session = Session::Get();
  if (!accepted && session != nullptr) {
    // There is no telling which of the calls count.
    for (const Call& call : std::span(calls_, size_)) recorder::Leave(*session, call.member);
  }
  size_ = 0;
}

bool Group::Reserve() {
  if (size_ < capacity_) return true;
  // The key frees the buffer when the thread ends.
  static constinit pthread_key_t key = 0;
  static constinit bool have_key = false;
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    have_key = pthread_key_create(&key, [](void* self) {
                 std::free(static_cast<Group*>(self)->calls_);
                 *static_cast<Group*>(self) = Group();
               }) == 0;
  });
  if (have_key) pthread_setspecific(key, this);

  const size_t capacity = 2 * capacity_ + 16;
  void* grown = std::realloc(calls_, capacity * sizeof(Call));
  if (grown == nullptr) return false;
  calls_ = static_cast<Call*>(grown);
  capacity_ = capacity;
  return true;
}

}  // namespace rankwatch::nccl
