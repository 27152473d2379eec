#include "collectives/recorder/session.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <utility>

#include "collectives/journal/channel.h"
#include "collectives/recorder/lock.h"

// A child on musl, which lacks these, must still be able to load this library. glibc's
// pthread_atfork would bring in a strong reference to the first.
extern "C" [[gnu::weak]] int __register_atfork(  // NOLINT(bugprone-reserved-identifier)
    void (*prepare)(), void (*parent)(), void (*child)(), void* library);
#pragma weak on_exit

namespace rankwatch::recorder {
namespace {

constexpr size_t kJournalBytes = sizeof(journal::Header) + journal::kDefaultRingBytes;

pthread_mutex_t open_mutex = PTHREAD_MUTEX_INITIALIZER;
bool tried_to_open = false;
Session* inherited = nullptr;

void ForgetInChild() {
  if (Session* parents = Session::Get()) parents->inherited = std::exchange(inherited, parents);
  open_mutex = PTHREAD_MUTEX_INITIALIZER;
  tried_to_open = false;
  Session::current = nullptr;
}

void ReadLauncherRank(journal::Header& header) {
  // An inner launcher comes first: torchrun is often started by srun.
  static constexpr const char* kVariables[][2] = {{"RANK", "WORLD_SIZE"},
                                                  {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
                                                  {"PMI_RANK", "PMI_SIZE"},
                                                  {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS"}};
  header.launcher_rank = -1;
  for (const auto& [rank_name, size_name] : kVariables) {
    const char* rank = std::getenv(rank_name);
    const char* size = std::getenv(size_name);
    if (rank == nullptr || size == nullptr) continue;
    header.launcher_rank = static_cast<int32_t>(std::strtol(rank, nullptr, 10));
    header.launcher_size = static_cast<int32_t>(std::strtol(size, nullptr, 10));
    return;
  }
}

uint32_t NumberIn(const char* variable) {
  const char* text = std::getenv(variable);
  return text == nullptr ? 0 : static_cast<uint32_t>(std::strtoul(text, nullptr, 10));
}

bool IsOn(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr && std::strcmp(text, "on") == 0;
}

// A parent that is not watched may collect the status before the agent can read it.
void RecordExit(int status, void*) {
  if (Session* session = Session::Get()) {
    session->exiting = true;
    session->journal.header().exit_status = (status & 0xff) + 1;
    SayIfAgentIsGone(*session);
  }
}

bool ShareJournal(Session& session) {
  // Growing a file past the limit would raise SIGXFSZ.
  rlimit file_size = {};
  if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < kJournalBytes) return false;

  const int fd = memfd_create("rankwatch-journal", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (fd < 0) return false;
  void* memory = MAP_FAILED;
  if (ftruncate(fd, kJournalBytes) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) == 0) {
    memory = mmap(nullptr, kJournalBytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  }
  bool shared = false;
  if (memory != MAP_FAILED) {
    session.journal = journal::Writer(memory, journal::kDefaultRingBytes);
    ReadLauncherRank(session.journal.header());
    session.journal.header().launcher_nodes = static_cast<int32_t>(NumberIn("GROUP_WORLD_SIZE"));
    session.journal.header().attempt = NumberIn("TORCHELASTIC_RESTART_COUNT");
    session.journal.header().max_restarts = NumberIn("TORCHELASTIC_MAX_RESTARTS");
    session.journal.header().repairs = session.settings.repairs;
    shared = journal::SendJournal(session.settings.agent, fd);
    if (!shared) munmap(memory, kJournalBytes);
  }
  close(fd);
  return shared;
}

Session* Create() {
  const char* agent = std::getenv("RANKWATCH_AGENT");
  if (agent == nullptr) return nullptr;
  auto* session = static_cast<Session*>(std::calloc(1, sizeof(Session)));
  if (session == nullptr) return nullptr;

  std::snprintf(session->settings.agent, sizeof session->settings.agent, "%s", agent);
  if (const char* gate = std::getenv("RANKWATCH_GATE")) {
    if (std::strcmp(gate, "step") == 0) session->settings.check = Settings::Check::kStep;
    if (std::strcmp(gate, "op") == 0) session->settings.check = Settings::Check::kOp;
  }
  session->settings.gpu_events = IsOn("RANKWATCH_USE_GPU_EVENTS");
  session->settings.repairs = IsOn("RANKWATCH_ADD_ZEROS");
  if (ShareJournal(*session)) return session;
  std::free(session);
  return nullptr;
}

}  // namespace

constinit std::atomic<Session*> Session::current = nullptr;

Session* Session::Open() {
  if (Session* session = Get()) return session;
  if (__register_atfork == nullptr) return nullptr;
  static constinit pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] {
    __register_atfork(nullptr, nullptr, ForgetInChild, nullptr);
    on_exit(RecordExit, nullptr);
  });

  const Lock lock(open_mutex);
  if (!tried_to_open) {
    tried_to_open = true;
    current.store(Create(), std::memory_order_release);
  }
  return Get();
}

void SayIfAgentIsGone(Session& session) {
  std::atomic<bool>& speaks = session.journal.header().speaks;
  if (!speaks || journal::RingBell(session.settings.agent) || !speaks.exchange(false)) return;
  // The agent's end may have closed a pipe here, and SIGPIPE would end the job.
  pollfd output = {STDERR_FILENO, POLLOUT};
  if (poll(&output, 1, 0) != 1 || output.revents != POLLOUT) return;
  dprintf(STDERR_FILENO, "rankwatch: the agent is gone, so every call from here on is unchecked\n");
}

uint64_t NowNs() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * uint64_t{1'000'000'000} + now.tv_nsec;
}

}  // namespace rankwatch::recorder
