// The PyTorch hook's side of journal::Rescue: when its thread is to save the weights, and how the
// process is kept alive meanwhile.

#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdint>
#include <ctime>

#include "collectives/journal/futex.h"
#include "collectives/recorder/session.h"
#include "rankwatch/rankwatch.h"

namespace rankwatch::recorder {
namespace {

using journal::Rescue;

constinit std::atomic<bool> terminated = false;
constinit int deadline_timer = 0;
constinit itimerspec grace = {};

// Returns whether a rescue is now asked for or under way.
bool Ask(Rescue& rescue) {
  journal::ChangeAndWake(rescue.state, Rescue::kReady, Rescue::kAsked);
  const uint32_t state = rescue.state;
  return state == Rescue::kAsked || state == Rescue::kUnderWay;
}

// A launcher ends a dead rank's peers with SIGTERM before any agent would stop them. The default
// action is back from here on, and takes its course once the weights are saved or the grace is
// over. Gates are open in a job that has been told to end, and in one that nobody checks.
void PutOffTermination(int signal) {
  const int error = errno;
  Session* session = Session::Get();
  terminated = true;
  if (session == nullptr || session->journal.header().gate_state == journal::GateState::kOpen ||
      !Ask(session->journal.header().rescue) ||
      syscall(SYS_timer_settime, deadline_timer, 0, &grace, nullptr) != 0) {
    kill(getpid(), signal);
  }
  errno = error;
}

// Takes the signal only if the program has no use for it.
void TakeTermination() {
  struct sigaction action = {};
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGTERM;
  if (sigaction(SIGTERM, nullptr, &action) != 0 ||
      (action.sa_handler != SIG_DFL && action.sa_handler != PutOffTermination) ||
      syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &deadline_timer) != 0) {
    return;
  }
  action.sa_handler = PutOffTermination;
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
}

Rescue& OwnRescue() { return Session::Get()->journal.header().rescue; }

}  // namespace

// Each of these needs an open session.
extern "C" {

// The process now has weights to save. `grace_ns` is above zero.
RANKWATCH_API void rankwatch_hook_offer_rescue(int64_t grace_ns) {
  grace.it_value = {.tv_sec = grace_ns / 1'000'000'000, .tv_nsec = grace_ns % 1'000'000'000};
  terminated = false;
  OwnRescue().state = Rescue::kReady;
  TakeTermination();
}

// Blocks until the weights are to be saved.
RANKWATCH_API void rankwatch_hook_await_rescue() {
  while (OwnRescue().state == Rescue::kReady) {
    journal::WaitForChange(OwnRescue().state, Rescue::kReady, INT64_MAX / 2);
  }
}

RANKWATCH_API void rankwatch_hook_begin_rescue() {
  journal::ChangeAndWake(OwnRescue().state, Rescue::kAsked, Rescue::kUnderWay);
}

// The first step whose update is in doubt, or -1.
RANKWATCH_API int64_t rankwatch_hook_doubted_step() {
  return static_cast<int64_t>(OwnRescue().doubted_from) - 1;
}

RANKWATCH_API void rankwatch_hook_end_rescue() {
  journal::ChangeAndWake(OwnRescue().state, Rescue::kUnderWay, Rescue::kOver);
  if (terminated) kill(getpid(), SIGTERM);
}

// For a process that is about to end. It waits for a rescue that has begun, and with `ask` begins
// one.
RANKWATCH_API void rankwatch_hook_finish_rescue(bool ask) {
  constexpr int64_t kRecheckNs = 100'000'000;
  Rescue& rescue = OwnRescue();
  if (ask) Ask(rescue);
  const uint64_t deadline_ns =
      NowNs() + grace.it_value.tv_sec * uint64_t{1'000'000'000} + grace.it_value.tv_nsec;
  for (uint32_t state = rescue.state;
       (state == Rescue::kAsked || state == Rescue::kUnderWay) && NowNs() < deadline_ns;
       state = rescue.state) {
    journal::WaitForChange(rescue.state, state, kRecheckNs);
  }
  if (terminated) kill(getpid(), SIGTERM);
}

}  // extern "C"
}  // namespace rankwatch::recorder
