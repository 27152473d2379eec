#include "watchdog/agent/journals.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <iterator>
#include <random>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/journal/channel.h"

namespace rankwatch {

uint64_t MonotonicNs() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

absl::StatusOr<Journals> Journals::Listen() {
  std::random_device random;
  Journals journals;
  journals.first_id_ = std::uniform_int_distribution<uint64_t>(1, INT64_MAX)(random);
  journals.address_ = absl::StrCat("rankwatch-", absl::Hex(journals.first_id_));
  journals.listener_ = Descriptor(journal::ListenForJournals(journals.address_.c_str()));
  journals.bell_ = Descriptor(journal::ListenForBell(journals.address_.c_str()));
  if (!journals.listener_.valid() || !journals.bell_.valid()) {
    return absl::ErrnoToStatus(errno, "cannot open a Unix socket");
  }
  return journals;
}

void Journals::AppendDescriptors(std::vector<pollfd>& descriptors) const {
  descriptors.push_back({listener_.get(), POLLIN});
  descriptors.push_back({bell_.get(), POLLIN});
  for (const Descriptor& connection : connections_)
    descriptors.push_back({connection.get(), POLLIN});
}

void Journals::Accept() {
  while (true) {
    Descriptor connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!connection.valid()) break;
    if (journal::PeerOfSameUser(connection.get()) >= 0)
      connections_.push_back(std::move(connection));
  }
  std::erase_if(connections_, [&](const Descriptor& connection) {
    const Descriptor memory(journal::ReceiveJournal(connection.get()));
    if (!memory.valid()) return errno != EAGAIN;
    const pid_t pid = journal::PeerOfSameUser(connection.get());
    if (auto process = WatchedProcess::Open(memory, pid, first_id_ + count_)) {
      // The newcomer may be taking the rank of a process that has only just ended.
      NoticeExits();
      ++count_;
      process->SetGateState(gate_state_);
      processes_.push_back(std::move(process));
    }
    return true;
  });
}

std::vector<proto::Event> Journals::Read() {
  bell_.Drain();
  const uint64_t start_ns = MonotonicNs();
  Accept();
  std::vector<proto::Event> events = std::exchange(held_, {});
  const size_t due = events.size();
  for (const auto& process : processes_) process->Read(events);
  std::erase_if(processes_, [](const auto& process) { return process->finished(); });

  // What caused an event from during this sweep may be in a journal that had been read already.
  const auto late =
      std::stable_partition(events.begin() + due, events.end(),
                            [&](const auto& event) { return event.time_ns() <= start_ns; });
  held_.assign(std::make_move_iterator(late), std::make_move_iterator(events.end()));
  events.erase(late, events.end());
  std::ranges::stable_sort(events, {}, &proto::Event::time_ns);
  return events;
}

void Journals::NoticeExits() {
  for (const auto& process : processes_) process->NoticeExit();
}

void Journals::SetVerified(const WatchedProcess::Verified& verified) {
  for (const auto& process : processes_) process->SetVerified(verified);
}

void Journals::SetGateState(journal::GateState state) {
  gate_state_ = state;
  for (const auto& process : processes_) process->SetGateState(state);
}

std::vector<ProcessId> Journals::processes() const {
  std::vector<ProcessId> ids;
  for (const auto& process : processes_) {
    if (process->process()) ids.push_back(*process->process());
  }
  return ids;
}

}  // namespace rankwatch
