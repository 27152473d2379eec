#ifndef WATCHDOG_AGENT_JOURNALS_JOURNALS_H_
#define WATCHDOG_AGENT_JOURNALS_JOURNALS_H_

#include <poll.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "watchdog/agent/journals/attempts.h"
#include "watchdog/agent/journals/watched_process.h"
#include "watchdog/base/descriptor.h"
#include "watchdog/stacks/capture.h"

namespace rankwatch {

// The journals of every process that has reached this agent.
class Journals {
 public:
  static absl::StatusOr<Journals> Listen(uint32_t attempt);

  // Whether an agent on this machine has that address.
  static bool Answers(const std::string& address);

  // What a process needs in RANKWATCH_AGENT.
  const std::string& address() const { return address_; }

  // Returns after `limit`, or sooner for a gate, a new process or an exit, or when one of `others`
  // is readable. The result says whether one of those is.
  bool Wait(absl::Duration limit, std::vector<pollfd> others);

  // Whether Read has something that should not wait. It makes no system call.
  bool Urgent();

  // Returns the events since the last call, oldest first.
  std::vector<proto::Event> Read();
  void NoticeExits();

  WatchedProcess::Awaited Awaited() const;
  void SetVerified(const WatchedProcess::Verified& verified);
  // `others` has the processes whose state is not `state`.
  void SetGateState(journal::GateState state,
                    const std::map<uint64_t, journal::GateState>& others = {});

  const std::vector<std::unique_ptr<WatchedProcess>>& processes() const { return processes_; }
  Saving SavingOf(const ProcessId& process) const;

  // The processes that have joined something.
  std::vector<ProcessId> ranks() const;

  // A process and what it has started. For zero, processes that may be ranks yet to join.
  std::vector<StackTarget> StackTargets(uint64_t process) const;
  void AddStacks(uint64_t process, proto::Stacks stacks);

  // Whether an event's process is or was one of these.
  bool Owns(uint64_t process) const { return process - first_id_ < count_; }
  bool has_unread() const { return !held_.empty(); }

  // An elastic launcher's restarts. The ranks of the next attempt are not read until it is started.
  uint32_t attempt() const { return attempts_.number(); }
  bool restarted() const { return !next_attempt_.empty(); }
  void StartNextAttempt();

 private:
  explicit Journals(uint32_t attempt) : attempts_(attempt) {}
  // Takes the journals that have been handed over.
  void Accept();
  // The id of the nearest watched process from `pid` upwards, or zero.
  uint64_t WatchedAncestor(pid_t pid) const;
  void NoticeFailures();
  StackTarget TargetOf(const ProcessId& process, bool in_child) const;

  std::string address_;
  Descriptor listener_;
  Descriptor bell_;
  std::vector<Descriptor> connections_;  // Accepted, with the journal still to come.
  std::vector<std::unique_ptr<WatchedProcess>> processes_, next_attempt_;
  std::vector<proto::Event> held_;  // Read, and to be returned next time.
  journal::GateState gate_state_ = journal::GateState::kChecking;
  uint64_t first_id_ = 0;
  uint64_t count_ = 0;
  uint64_t next_look_ns_ = 0;
  size_t last_read_size_ = 0;
  Attempts attempts_;
  MismatchPrecheck precheck_;
  bool urgent_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_JOURNALS_JOURNALS_H_
