#include "collectives/recorder/responder.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <ctime>

#include "collectives/journal/futex.h"
#include "collectives/journal/snapshot.h"
#include "collectives/recorder/lock.h"
#include "collectives/recorder/recorder.h"

namespace rankwatch::recorder {
namespace {

using journal::ThreadSnapshot;

constexpr int64_t kIdleNs = 1'000'000'000;
constexpr int64_t kSampleLimitNs = 200'000'000;

// The thread that is to sample itself, which takes the number away when it starts to.
constinit std::atomic<pid_t> wanted = 0;
constinit std::atomic<uint32_t> samples = 0;

void SampleSelf(int, siginfo_t*, void* context) {
  auto self = static_cast<pid_t>(syscall(SYS_gettid));
  Session* session = Session::Get();
  if (session == nullptr || !wanted.compare_exchange_strong(self, 0)) return;
  const int error = errno;
  ThreadSnapshot& snapshot = session->journal.header().snapshot;
  static constexpr int kInDwarfOrder[] = {REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI, REG_RDI,
                                          REG_RBP, REG_RSP, REG_R8,  REG_R9,  REG_R10, REG_R11,
                                          REG_R12, REG_R13, REG_R14, REG_R15, REG_RIP};
  const greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  std::ranges::transform(kInDwarfOrder, snapshot.registers, [&](int i) { return registers[i]; });
  snapshot.all_registers = 1;
  snapshot.system_call = -1;
  journal::CopyStack("/proc/self/mem", snapshot);
  journal::AdvanceAndWake(samples);
  errno = error;
}

// Takes the signal only if the program has no use for it.
bool TakeSignal(int signal) {
  struct sigaction action = {};
  if (sigaction(signal, nullptr, &action) != 0) return false;
  if (action.sa_sigaction == SampleSelf) return true;
  if (action.sa_handler != SIG_DFL) return false;
  action.sa_sigaction = SampleSelf;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  return sigaction(signal, &action, nullptr) == 0;
}

// A signal sent outright could find the thread asleep, and cut its sleep short. A timer on the
// thread's CPU time fires only while it runs.
void SnapshotRunning(ThreadSnapshot& snapshot) {
  sigevent event = {};
  event.sigev_signo = SIGRTMAX - 3;
  event.sigev_notify = SIGEV_THREAD_ID;
  event._sigev_un._tid = snapshot.tid;
  // The kernel's encoding, which pthread_getcpuclockid gives only for a pthread_t.
  const auto clock = static_cast<clockid_t>(~static_cast<uint32_t>(snapshot.tid) << 3 | 6);
  int timer = 0;
  if (!TakeSignal(event.sigev_signo) || syscall(SYS_timer_create, clock, &event, &timer) != 0) {
    return;
  }
  const uint32_t before = samples;
  wanted = snapshot.tid;
  const itimerspec soon = {.it_value = {.tv_nsec = 1'000'000}};
  syscall(SYS_timer_settime, timer, 0, &soon, nullptr);
  journal::WaitForChange(samples, before, kSampleLimitNs);
  syscall(SYS_timer_delete, timer);
  const bool started = wanted.exchange(0) == 0;
  if (started && samples == before) journal::WaitForChange(samples, before, kIdleNs);
}

bool StillNeeded(Session& session) {
  const Lock lock(session.members_mutex);
  session.responding = session.hook_has_pytorch || HasMembers(session);
  session.journal.header().native_question.listening = session.responding;
  return session.responding;
}

void* Respond(void* argument) {
  Session& session = *static_cast<Session*>(argument);
  journal::Header& header = session.journal.header();
  journal::Question& question = header.native_question;
  while (StillNeeded(session)) {
    journal::WaitForChange(question.asked, question.answered, kIdleNs);
    const uint32_t asked = question.asked;
    if (asked == question.answered) {
      SayIfAgentIsGone(session);
      continue;
    }
    if (!journal::SnapshotBlocked(getpid(), header.snapshot) && header.may_signal) {
      SnapshotRunning(header.snapshot);
    }
    question.answered.store(asked, std::memory_order_release);
  }
  return nullptr;
}

}  // namespace

void StartResponder(Session& session) {
  if (!session.responding) session.responding = StartThread(Respond, &session);
}

bool StartThread(void* (*run)(void*), void* argument) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread;
  const bool started = pthread_create(&thread, nullptr, run, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (started) {
    pthread_setname_np(thread, "rankwatch");
    pthread_detach(thread);
  }
  return started;
}

}  // namespace rankwatch::recorder
