#include "watchdog/agent/journals/journals.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <iterator>
#include <random>
#include <set>
#include <utility>

#include "absl/strings/str_cat.h"
#include "collectives/journal/channel.h"
#include "watchdog/base/host.h"

namespace rankwatch {
namespace {

// How often waits are looked at, and exits that no descriptor tells of.
constexpr uint64_t kLookIntervalNs = 100'000'000;

constexpr size_t kMaxStackTargets = 33;

bool Speaks(const std::unique_ptr<WatchedProcess>& process) { return process->header()->speaks; }

}  // namespace

absl::StatusOr<Journals> Journals::Listen(uint32_t attempt) {
  std::random_device random;
  Journals journals(attempt);
  journals.first_id_ = std::uniform_int_distribution<uint64_t>(1, INT64_MAX)(random);
  journals.address_ = absl::StrCat("rankwatch-", absl::Hex(journals.first_id_));
  journals.listener_ = Descriptor(journal::ListenForJournals(journals.address_.c_str()));
  journals.bell_ = Descriptor(journal::ListenForBell(journals.address_.c_str()));
  if (!journals.listener_.valid() || !journals.bell_.valid()) {
    return absl::ErrnoToStatus(errno, "cannot open a Unix socket");
  }
  return journals;
}

bool Journals::Answers(const std::string& address) {
  return !address.empty() && journal::RingBell(address.c_str());
}

bool Journals::Wait(absl::Duration limit, std::vector<pollfd> others) {
  std::vector<pollfd> descriptors = std::move(others);
  const ptrdiff_t own = std::ssize(descriptors);
  descriptors.push_back({listener_.get(), POLLIN});
  descriptors.push_back({bell_.get(), POLLIN});
  for (const Descriptor& connection : connections_) {
    descriptors.push_back({connection.get(), POLLIN});
  }
  const size_t exits = descriptors.size();
  for (const auto& process : processes_) descriptors.push_back({process->exit_fd(), POLLIN});
  poll(descriptors.data(), descriptors.size(), static_cast<int>(absl::ToInt64Milliseconds(limit)));
  for (size_t i = 0; i < processes_.size(); ++i) {
    if (descriptors[exits + i].revents != 0) processes_[i]->NoticeExit(MonotonicNs());
  }
  const auto ready = [](const pollfd& each) { return each.revents != 0; };
  urgent_ |= std::any_of(descriptors.begin() + own, descriptors.end(), ready);
  return std::any_of(descriptors.begin(), descriptors.begin() + own, ready);
}

bool Journals::Urgent() {
  for (const auto& process : processes_) urgent_ |= process->LookAhead(precheck_);
  urgent_ |= std::ranges::count_if(processes_, &WatchedProcess::is_rank) < 2 &&
             precheck_.HasPaused(MonotonicNs());
  return urgent_;
}

void Journals::Accept() {
  bell_.Drain();
  // An accept that finds nothing makes a socket all the same, which a rank at its gate would await.
  for (pollfd waiting = {listener_.get(), POLLIN}; poll(&waiting, 1, 0) > 0;) {
    Descriptor connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!connection.valid()) break;
    if (journal::PeerOfSameUser(connection.get()) >= 0)
      connections_.push_back(std::move(connection));
  }
  std::erase_if(connections_, [&](const Descriptor& connection) {
    const Descriptor memory(journal::ReceiveJournal(connection.get()));
    if (!memory.valid()) return errno != EAGAIN;
    if (auto process = WatchedProcess::Open(memory, connection, first_id_ + count_)) {
      // Exits are noticed first, since the new process may be taking the rank of one that has only
      // just ended.
      NoticeExits();
      ++count_;
      const pid_t parent = process->parent_pid();
      process->SetParent(WatchedAncestor(parent));
      if (attempts_.StartsNext(*process->header(), parent)) {
        next_attempt_.push_back(std::move(process));
        return true;
      }
      attempts_.Add(*process->header());
      process->SetGateState(gate_state_);
      processes_.push_back(std::move(process));
    }
    return true;
  });
}

uint64_t Journals::WatchedAncestor(pid_t pid) const {
  for (auto ancestor = ProcessId::Of(pid); ancestor && ancestor->pid != getpid();
       ancestor = ProcessId::Of(ancestor->Parent())) {
    for (const auto& other : processes_) {
      if (other->process() == ancestor) return other->id();
    }
  }
  return 0;
}

std::vector<proto::Event> Journals::Read() {
  const uint64_t start_ns = MonotonicNs();
  const bool look = start_ns >= next_look_ns_;
  if (look) {
    next_look_ns_ = start_ns + kLookIntervalNs;
    NoticeExits();
  }
  Accept();
  precheck_.NoticeRead();
  std::vector<proto::Event> events = std::exchange(held_, {});
  const size_t due = events.size();
  events.reserve(last_read_size_ + last_read_size_ / 4);
  for (const auto& process : processes_) process->Read(start_ns, look, events);
  NoticeFailures();
  std::erase_if(processes_, [](const auto& process) { return process->finished(); });
  if (const auto first = std::ranges::find_if(processes_, &WatchedProcess::is_rank);
      first != processes_.end() && std::ranges::none_of(processes_, Speaks)) {
    (*first)->header()->speaks = true;
  }

  // An event that was written during this pass is held back, since its cause may have been written
  // to a journal that the pass had already read.
  std::vector<std::pair<uint64_t, size_t>> order;  // Events are slow to move, so these are sorted.
  for (size_t i = 0; i < events.size(); ++i) {
    if (i < due || events[i].time_ns() <= start_ns) {
      order.emplace_back(events[i].time_ns(), i);
    } else {
      held_.push_back(std::move(events[i]));
    }
  }
  std::ranges::sort(order);
  std::vector<proto::Event> sorted;
  sorted.reserve(order.size());
  for (const auto& [time_ns, i] : order) sorted.push_back(std::move(events[i]));
  urgent_ = urgent_ && !held_.empty();
  last_read_size_ = events.size();
  return sorted;
}

void Journals::NoticeExits() {
  for (const auto& process : processes_) process->NoticeExit(MonotonicNs());
  NoticeFailures();
}

void Journals::NoticeFailures() {
  for (const auto& process : processes_) {
    if (process->failed() && process->is_rank()) {
      attempts_.NoticeFailure(*process->header(), process->parent_pid());
    }
  }
}

WatchedProcess::Awaited Journals::Awaited() const {
  WatchedProcess::Awaited awaited;
  for (const auto& process : processes_) process->AddAwaited(awaited);
  return awaited;
}

void Journals::SetVerified(const WatchedProcess::Verified& verified) {
  for (const auto& process : processes_) process->SetVerified(verified);
}

void Journals::SetGateState(journal::GateState state,
                            const std::map<uint64_t, journal::GateState>& others) {
  gate_state_ = state;
  for (const auto& process : processes_) {
    const auto other = others.find(process->id());
    process->SetGateState(other == others.end() ? state : other->second);
  }
}

Saving Journals::SavingOf(const ProcessId& process) const {
  for (const auto& watched : processes_) {
    if (watched->process() == process) return watched->saving();
  }
  return {};
}

std::vector<ProcessId> Journals::ranks() const {
  std::vector<ProcessId> ids;
  for (const auto& process : processes_) {
    if (process->process() && process->is_rank()) ids.push_back(*process->process());
  }
  return ids;
}

StackTarget Journals::TargetOf(const ProcessId& process, bool in_child) const {
  StackTarget target = {process.pid, nullptr, in_child};
  for (const auto& watched : processes_) {
    if (watched->process() == process) target.journal = watched->header();
  }
  return target;
}

std::vector<StackTarget> Journals::StackTargets(uint64_t id) const {
  std::vector<StackTarget> targets;
  const auto process = std::ranges::find(processes_, id, &WatchedProcess::id);
  if (process != processes_.end() && (*process)->process()) {
    targets.push_back(TargetOf(*(*process)->process(), /*in_child=*/false));
    // A rank's children may be ranks themselves, as in Lightning, where the first rank starts the
    // others.
    for (const ProcessId& child : Descendants(targets.front().pid, ranks())) {
      targets.push_back(TargetOf(child, /*in_child=*/true));
    }
  } else if (id == 0) {
    std::set<pid_t> launchers;
    for (const ProcessId& rank : ranks()) launchers.insert(rank.Parent());
    launchers.erase(getpid());
    for (const ProcessId& other : Descendants(getpid(), ranks())) {
      if (launchers.contains(other.Parent()))
        targets.push_back(TargetOf(other, /*in_child=*/false));
    }
  }
  targets.resize(std::min(targets.size(), kMaxStackTargets));
  return targets;
}

void Journals::AddStacks(uint64_t id, proto::Stacks stacks) {
  const auto process = std::ranges::find(processes_, id, &WatchedProcess::id);
  if (process != processes_.end()) return (*process)->AddStacks(std::move(stacks));
  if (id == 0) *held_.emplace_back().mutable_stacks() = std::move(stacks);
}

void Journals::StartNextAttempt() {
  processes_ = std::exchange(next_attempt_, {});
  attempts_.StartNext();
  for (const auto& process : processes_) attempts_.Add(*process->header());
  held_.clear();
  SetGateState(journal::GateState::kChecking);
}

}  // namespace rankwatch
