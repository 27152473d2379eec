#include "watchdog/agent/watched_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/utsname.h>

#include <algorithm>
#include <utility>

#include "proto/printable.h"

namespace rankwatch {
namespace {

// One process that writes without pause must not keep the agent from the others.
constexpr int kMaxEntriesPerRead = 4096;

}  // namespace

std::unique_ptr<WatchedProcess> WatchedProcess::Open(const Descriptor& journal, pid_t pid,
                                                     uint64_t id) {
  // Memory that could shrink would raise SIGBUS here.
  const int seals = fcntl(journal.get(), F_GET_SEALS);
  struct stat file = {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(journal.get(), &file) != 0) return nullptr;
  void* memory = mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, journal.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  std::optional<journal::Reader> reader = journal::Reader::Open(memory, file.st_size);
  if (!reader) {
    munmap(memory, file.st_size);
    return nullptr;
  }
  return std::unique_ptr<WatchedProcess>(
      new WatchedProcess(memory, file.st_size, *std::move(reader), pid, id));
}

WatchedProcess::WatchedProcess(void* memory, size_t bytes, journal::Reader reader, pid_t pid,
                               uint64_t id)
    : memory_(memory),
      bytes_(bytes),
      reader_(std::move(reader)),
      pid_(pid),
      id_(id),
      process_(ProcessId::Of(pid)) {}

WatchedProcess::~WatchedProcess() {
  SetGateState(journal::GateState::kOpen);
  munmap(memory_, bytes_);
}

proto::Event& WatchedProcess::Append(std::vector<proto::Event>& events, proto::Event event) {
  time_ns_ = std::max(time_ns_, event.time_ns());
  event.set_time_ns(time_ns_);
  event.set_process(id_);
  return events.emplace_back(std::move(event));
}

void WatchedProcess::Read(std::vector<proto::Event>& events) {
  if (!std::exchange(announced_, true)) {
    proto::Process& started = *Append(events).mutable_started();
    started.set_host(HostName());
    started.set_pid(pid_);
    if (reader_.header().launcher_rank >= 0) {
      started.set_launcher_rank(reader_.header().launcher_rank);
      started.set_launcher_size(reader_.header().launcher_size);
    }
  }
  int entries = 0;
  for (std::optional<journal::Entry> entry;
       entries < kMaxEntriesPerRead && (entry = reader_.Next()); ++entries) {
    if (auto event = decoder_.Decode(*entry)) Append(events, *std::move(event));
  }
  if (const uint64_t dropped = reader_.header().dropped; dropped > dropped_) {
    Append(events).mutable_dropped()->set_records(dropped - std::exchange(dropped_, dropped));
  }
  if (reader_.damaged()) {
    proto::Note& note = *Append(events).mutable_note();
    note.set_kind(proto::Note::NOT_WATCHED);
    note.set_text("the later calls of a process that overwrote its own journal");
  }
  finished_ = reader_.damaged() || (exited_ && entries < kMaxEntriesPerRead);
  if (finished_) Append(events).mutable_exited();
}

void WatchedProcess::SetVerified(const Verified& verified) {
  bool changed = false;
  for (const auto& [member, join] : decoder_.members()) {
    if (const auto mark = verified.find(join.communicator()); mark != verified.end()) {
      reader_.SetVerified(member, mark->second);
      changed = true;
    }
  }
  if (changed) reader_.WakeGate();
}

void WatchedProcess::SetGateState(journal::GateState state) {
  if (reader_.header().gate_state == state) return;
  reader_.SetGateState(state);
  reader_.WakeGate();
}

std::string HostName() {
  utsname system = {};
  uname(&system);
  return Printable(system.nodename);
}

}  // namespace rankwatch
