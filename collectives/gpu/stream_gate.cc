#include "collectives/gpu/stream_gate.h"

#include <pthread.h>
#include <sys/mman.h>

#include <atomic>
#include <optional>

#include "collectives/gpu/cuda_driver.h"
#include "collectives/gpu/device_lane.h"
#include "collectives/recorder/lock.h"
#include "collectives/recorder/recorder.h"
#include "collectives/recorder/responder.h"
#include "collectives/recorder/thread_state.h"
#include "collectives/recorder/tickets.h"

namespace rankwatch::gpu {
namespace {

using recorder::Session;
using recorder::Tickets;

constexpr int64_t kIdleNs = 60'000'000'000;

// The tickets are set first. They are not a forked child's, which has another session.
constinit Tickets* tickets = nullptr;
constinit std::atomic<Session*> served = nullptr;

Tickets* OwnTickets() { return served != nullptr && served == Session::Get() ? tickets : nullptr; }

// It goes on while the process exits, since CUDA then waits for its streams.
void* Serve(void* argument) {
  Session& session = *static_cast<Session*>(argument);
  while (true) {
    const uint32_t epoch = session.journal.header().gate_epoch;
    tickets->Serve(session);
    session.journal.WaitForGate(epoch, kIdleNs);
  }
}

bool Pin(const CudaDriver& driver, void* memory) {
  // Otherwise this would spoil a capture that any thread has begun.
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  if (driver.exchange_capture_mode(&mode) != CUDA_SUCCESS) return false;
  const CUresult result = driver.register_memory(
      memory, sizeof(Tickets), CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
  driver.exchange_capture_mode(&mode);
  return result == CUDA_SUCCESS;
}

// Returns false if the thread has to pass the gate itself.
bool QueueWait(Session& session, const CudaDriver& driver, CUstream stream, bool update) {
  CUcontext context = nullptr;
  if (OwnTickets() == nullptr || driver.stream_context(stream, &context) != CUDA_SUCCESS) {
    return false;
  }
  return driver.InContext(context, [&] {
    CUdeviceptr words = 0;
    if (driver.device_pointer(&words, tickets, 0) != CUDA_SUCCESS) return false;
    const std::optional<Tickets::Ticket> ticket = tickets->Issue(session, update);
    return ticket && driver.wait_for_value(stream, words + ticket->index * sizeof(uint32_t),
                                           ticket->value, CU_STREAM_WAIT_VALUE_GEQ) == CUDA_SUCCESS;
  });
}

}  // namespace

void PrepareStreamGate(Session& session) {
  static constinit pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  const CudaDriver* driver = CudaDriver::Get();
  if (session.settings.check == recorder::Settings::Check::kAsync || driver == nullptr ||
      driver->wait_for_value == nullptr) {
    return;
  }
  const recorder::Lock lock(mutex);
  if (tickets != nullptr) return;
  // After a fork, a write to a private page would move it away from where the GPU looks.
  void* memory =
      mmap(nullptr, sizeof(Tickets), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return;
  if (!Pin(*driver, memory)) {
    munmap(memory, sizeof(Tickets));
    return;
  }
  tickets = static_cast<Tickets*>(memory);
  if (recorder::StartThread(Serve, &session)) served = &session;
}

void HoldStream(Session& session, CUstream stream, bool update) {
  const CudaDriver* driver = CudaDriver::Get();
  if (driver != nullptr && driver->Capturing(stream)) return;
  DeviceLane* timed = DeviceLane::StartGate(session, stream, update);
  const bool queued = driver != nullptr && QueueWait(session, *driver, stream, update);
  if (timed != nullptr) timed->Finish(/*launched=*/true);
  if (queued) return;
  const bool checked = recorder::PassGate(session);
  if (update) recorder::RecordMark(session, recorder::UpdateMark(checked));
}

void AwaitHeldStreams() {
  const Tickets* own = OwnTickets();
  if (own == nullptr) return;
  recorder::ThreadState::Get().clock().SetWaiting(true);
  own->AwaitIssued();
  recorder::ThreadState::Get().clock().SetWaiting(false);
}

}  // namespace rankwatch::gpu
