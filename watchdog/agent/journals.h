#ifndef WATCHDOG_AGENT_JOURNALS_H_
#define WATCHDOG_AGENT_JOURNALS_H_

#include <poll.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "watchdog/agent/descriptor.h"
#include "watchdog/agent/watched_process.h"

namespace rankwatch {

// The clock of the journals.
uint64_t MonotonicNs();

// The journals of every process that has reached this agent.
class Journals {
 public:
  static absl::StatusOr<Journals> Listen();

  // What a process needs in RANKWATCH_AGENT.
  const std::string& address() const { return address_; }

  // The descriptors that become readable when Read has something urgent.
  void AppendDescriptors(std::vector<pollfd>& descriptors) const;

  // Returns the events since the last call, oldest first. Exits show only after NoticeExits.
  std::vector<proto::Event> Read();
  void NoticeExits();

  void SetVerified(const WatchedProcess::Verified& verified);
  void SetGateState(journal::GateState state);

  std::vector<ProcessId> processes() const;

  // Whether an event's process is or was one of these.
  bool Owns(uint64_t process) const { return process - first_id_ < count_; }
  uint64_t count() const { return count_; }
  bool has_unread() const { return !held_.empty(); }

 private:
  Journals() = default;
  void Accept();

  std::string address_;
  Descriptor listener_;
  Descriptor bell_;
  std::vector<Descriptor> connections_;  // Accepted, with the journal still to come.
  std::vector<std::unique_ptr<WatchedProcess>> processes_;
  std::vector<proto::Event> held_;  // Read, and to be returned next time.
  journal::GateState gate_state_ = journal::GateState::kChecking;
  uint64_t first_id_ = 0;
  uint64_t count_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_JOURNALS_H_
