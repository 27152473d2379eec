#include "watchdog/agent/journals/watched_process.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <utility>

#include "absl/time/clock.h"
#include "collectives/journal/channel.h"
#include "watchdog/base/host.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

// One process that writes without pause must not keep the agent from the others.
constexpr int kMaxEntriesPerRead = 4096;

// A rank that stores this much in this time is taken to be saving.
constexpr uint64_t kSavingBytes = 1 << 20, kSavingIntervalNs = 1'000'000'000;

// Files that are begun within this time of each other are of one checkpoint.
constexpr absl::Duration kCheckpointSpan = absl::Seconds(10);
constexpr size_t kMaxCheckpointFiles = 16;

}  // namespace

std::unique_ptr<WatchedProcess> WatchedProcess::Open(const Descriptor& journal,
                                                     const Descriptor& connection, uint64_t id) {
  // Memory that could shrink would raise SIGBUS here.
  const int seals = fcntl(journal.get(), F_GET_SEALS);
  struct stat file = {};
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0 || fstat(journal.get(), &file) != 0) return nullptr;
  void* memory = mmap(nullptr, file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, journal.get(), 0);
  if (memory == MAP_FAILED) return nullptr;
  std::shared_ptr<journal::Header> header(
      static_cast<journal::Header*>(memory),
      [bytes = file.st_size](journal::Header* mapped) { munmap(mapped, bytes); });
  std::optional<journal::Reader> reader = journal::Reader::Open(memory, file.st_size);
  if (!reader) return nullptr;
  return std::unique_ptr<WatchedProcess>(
      new WatchedProcess(std::move(header), *std::move(reader), connection, id));
}

WatchedProcess::WatchedProcess(std::shared_ptr<journal::Header> header, journal::Reader reader,
                               const Descriptor& connection, uint64_t id)
    : header_(std::move(header)),
      reader_(std::move(reader)),
      pid_(journal::PeerOfSameUser(connection.get())),
      id_(id),
      watch_(pid_, connection) {}

WatchedProcess::~WatchedProcess() {
  header_->speaks = false;
  SetGateState(journal::GateState::kOpen);
}

proto::Event& WatchedProcess::Append(std::vector<proto::Event>& events, uint64_t time_ns,
                                     proto::Event&& event) {
  time_ns_ = std::max(time_ns_, time_ns);
  event.set_time_ns(time_ns_);
  event.set_process(id_);
  return events.emplace_back(std::move(event));
}

void WatchedProcess::NoticeExit(uint64_t now_ns) {
  if (exit_) return;
  exit_ = watch_.Check();
  if (!exit_) return;
  exit_ns_ = now_ns;
  const int status = header_->exit_status - 1;
  if (!exit_->has_status() && exit_->signal() == 0 && status >= 0) exit_->set_status(status);
}

bool WatchedProcess::LookAhead(MismatchPrecheck& precheck) {
  bool urgent = false;
  for (std::optional<journal::Entry> entry;
       unread_ < kMaxEntriesPerRead / 2 && (entry = reader_.Peek()); ++unread_) {
    urgent |= precheck.IsUrgent(*entry, decoder_.members());
  }
  return urgent || unread_ == kMaxEntriesPerRead / 2;
}

void WatchedProcess::Read(uint64_t now_ns, bool look_at_waits, std::vector<proto::Event>& events) {
  if (!std::exchange(announced_, true)) {
    proto::Process& started = *Append(events, 0).mutable_started();
    started.set_host(HostName());
    started.set_pid(pid_);
    started.set_parent(parent_);
    started.set_repairs(header_->repairs);
    if (header_->launcher_rank >= 0) {
      started.set_launcher_rank(header_->launcher_rank);
      started.set_launcher_size(header_->launcher_size);
      started.set_launcher_nodes(header_->launcher_nodes);
    }
  }
  // The waits are read first, so that the calls they name are among what is read next.
  look_at_waits |= stacks_ || exit_;
  const std::vector<journal::Wait> waits =
      look_at_waits ? reader_.Waits() : std::vector<journal::Wait>();
  unread_ = 0;
  int entries = 0;
  for (std::optional<journal::Entry> entry;
       entries < kMaxEntriesPerRead && (entry = reader_.Next()); ++entries) {
    std::optional<proto::Event> event = decoder_.Decode(*entry);
    if (!event) continue;
    if (event->note().kind() == proto::Note::SAVING) {
      NoticeSave(event->note().text());
      continue;
    }
    is_rank_ |= event->has_join();
    communicates_ |= event->join().communicator() != 0;
    const uint64_t time_ns = event->time_ns();
    Append(events, time_ns, *std::move(event));
  }
  // The lost records may come after some that are still unread, so the loss is reported again once
  // those are read.
  if (const uint64_t dropped = header_->dropped; dropped > dropped_ || gap_ahead_) {
    Append(events, 0).mutable_dropped()->set_records(dropped - dropped_);
    dropped_ = dropped;
    gap_ahead_ = entries == kMaxEntriesPerRead;
  }
  if (reader_.damaged()) {
    proto::Note& note = *Append(events, 0).mutable_note();
    note.set_kind(proto::Note::NOT_WATCHED);
    note.set_text("the later calls of a process that overwrote its own journal");
    Append(events, 0).mutable_contact()->set_state(proto::Contact::RELEASED);
    finished_ = true;
    return;
  }
  if (entries == kMaxEntriesPerRead) return;
  NoticeStoring(now_ns);
  if (look_at_waits) AppendWaits(waits, exit_ ? exit_ns_ : now_ns, events);
  if (stacks_) *Append(events, now_ns).mutable_stacks() = *std::exchange(stacks_, std::nullopt);
  finished_ = exit_.has_value();
  if (!finished_) return;
  if (const uint32_t state = header_->rescue.state; state != journal::Rescue::kNothingToSave &&
                                                    state != journal::Rescue::kOver &&
                                                    !exit_->has_status()) {
    Append(events, exit_ns_).mutable_note()->set_kind(proto::Note::KILLED_UNRESCUED);
  }
  *Append(events, exit_ns_).mutable_exited() = *exit_;
}

void WatchedProcess::NoticeSave(const std::string& path) {
  std::vector<std::string>& files = saving_.files;
  if (absl::Now() - std::exchange(saving_.last, absl::Now()) > kCheckpointSpan) files.clear();
  std::erase(files, path);
  if (!path.empty()) files.push_back(path);
  if (files.size() > kMaxCheckpointFiles) files.erase(files.begin());
}

void WatchedProcess::NoticeStoring(uint64_t now_ns) {
  if (!is_rank_ || !process() || exit_ || now_ns - stored_ns_ < kSavingIntervalNs) return;
  stored_ns_ = now_ns;
  const uint64_t bytes = process()->BytesStored();
  if (bytes >= std::exchange(stored_bytes_, bytes).value_or(bytes) + kSavingBytes) NoticeSave("");
}

Saving WatchedProcess::saving() const {
  Awaited awaited;
  AddAwaited(awaited);
  Saving saving = saving_;
  saving.blocked = !awaited.empty() || std::ranges::any_of(reader_.Waits(), [](const auto& wait) {
    return wait.state == proto::Wait::BLOCKED;
  });
  return saving;
}

// Nearly every wait ends before it has been seen twice, and so costs the coordinator nothing.
void WatchedProcess::AppendWaits(const std::vector<journal::Wait>& waits, uint64_t now_ns,
                                 std::vector<proto::Event>& events) {
  proto::Waits standing;
  const std::set<uint64_t> seen = std::exchange(seen_waits_, {});
  for (const journal::Wait& record : waits) {
    seen_waits_.insert(record.id);
    if (!seen.contains(record.id) && !exit_) continue;
    if (auto wait = decoder_.Decode(record)) *standing.add_waits() = *std::move(wait);
  }
  if (std::string text = standing.SerializeAsString(); text != sent_waits_) {
    sent_waits_ = std::move(text);
    *Append(events, now_ns).mutable_waits() = std::move(standing);
  }
}

void WatchedProcess::AddAwaited(Awaited& awaited) const {
  for (const auto& [member, join] : decoder_.members()) {
    if (const uint64_t sequence = reader_.Awaited(member); sequence != 0) {
      uint64_t& least = awaited.emplace(join.communicator(), sequence).first->second;
      least = std::min(least, sequence);
    }
  }
}

void WatchedProcess::SetVerified(const Verified& verified) {
  bool changed = false;
  for (const auto& [member, join] : decoder_.members()) {
    if (const auto entry = verified.find(join.communicator()); entry != verified.end()) {
      reader_.SetVerified(member, entry->second);
      changed = true;
    }
  }
  if (changed) reader_.WakeGate();
}

void WatchedProcess::SetGateState(journal::GateState state) {
  ++header_->agent_beats;
  if (header_->gate_state == state) return;
  reader_.SetGateState(state);
  reader_.WakeGate();
}

}  // namespace rankwatch
