#ifndef WATCHDOG_AGENT_JOURNALS_WATCHED_PROCESS_H_
#define WATCHDOG_AGENT_JOURNALS_WATCHED_PROCESS_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "collectives/journal/reader.h"
#include "proto/events.pb.h"
#include "watchdog/agent/control/checkpoints.h"
#include "watchdog/agent/journals/decoder.h"
#include "watchdog/agent/journals/exit_watch.h"
#include "watchdog/agent/journals/mismatch_precheck.h"
#include "watchdog/base/descriptor.h"

namespace rankwatch {

// A process that has handed over its journal.
class WatchedProcess {
 public:
  using Verified = google::protobuf::Map<uint64_t, uint64_t>;
  using Awaited = std::map<uint64_t, uint64_t>;

  // `id` names the process in events. Returns null if the descriptor is not a journal.
  static std::unique_ptr<WatchedProcess> Open(const Descriptor& journal,
                                              const Descriptor& connection, uint64_t id);
  WatchedProcess(const WatchedProcess&) = delete;
  WatchedProcess& operator=(const WatchedProcess&) = delete;
  ~WatchedProcess();

  // Appends what the process has written since the last call, and its exit once NoticeExit has
  // seen that. With `look_at_waits`, it adds the waits that stood at the last such call too.
  void Read(uint64_t now_ns, bool look_at_waits, std::vector<proto::Event>& events);
  void NoticeExit(uint64_t now_ns);

  // Shows the precheck the new entries. Returns whether they should be read now.
  bool LookAhead(MismatchPrecheck& precheck);

  // The next Read appends them, after everything that the process has done by then.
  void AddStacks(proto::Stacks stacks) { stacks_ = std::move(stacks); }

  // Nothing more will be read.
  bool finished() const { return finished_; }

  // Adds the calls that its gates wait for, by communicator, where they are lower.
  void AddAwaited(Awaited& awaited) const;
  void SetVerified(const Verified& verified);
  // Also tells the process that the agent still runs, so call it at every turn.
  void SetGateState(journal::GateState state);
  void SetParent(uint64_t parent) { parent_ = parent; }

  Saving saving() const;

  uint64_t id() const { return id_; }
  pid_t parent_pid() const { return parent_pid_; }
  bool is_rank() const { return is_rank_; }
  // It is to be a rank, and has no communicator yet.
  bool unjoined() const {
    return !communicates_ && (is_rank_ || (header_->launcher_rank >= 0 && parent_ == 0));
  }
  const std::optional<ProcessId>& process() const { return watch_.process(); }
  bool failed() const { return exit_ && (!exit_->has_status() || exit_->status() != 0); }
  int exit_fd() const { return exit_ ? -1 : watch_.fd(); }

  // The memory stays mapped for as long as the pointer is held.
  const std::shared_ptr<journal::Header>& header() const { return header_; }

 private:
  WatchedProcess(std::shared_ptr<journal::Header> header, journal::Reader reader,
                 const Descriptor& connection, uint64_t id);
  proto::Event& Append(std::vector<proto::Event>& events, uint64_t time_ns,
                       proto::Event&& event = {});
  void NoticeSave(const std::string& path);
  void NoticeStoring(uint64_t now_ns);
  void AppendWaits(const std::vector<journal::Wait>& waits, uint64_t now_ns,
                   std::vector<proto::Event>& events);

  const std::shared_ptr<journal::Header> header_;
  journal::Reader reader_;
  Decoder decoder_;
  const pid_t pid_;
  const uint64_t id_;
  const ExitWatch watch_;
  const pid_t parent_pid_ = watch_.process() ? watch_.process()->Parent() : 0;
  uint64_t parent_ = 0;
  uint64_t time_ns_ = 0;
  uint64_t dropped_ = 0;
  int unread_ = 0;                 // Entries that have been looked at.
  std::set<uint64_t> seen_waits_;  // The ids at the last look.
  std::string sent_waits_;
  std::optional<proto::Stacks> stacks_;
  std::optional<proto::Exit> exit_;
  uint64_t exit_ns_ = 0;
  Saving saving_;
  std::optional<uint64_t> stored_bytes_;
  uint64_t stored_ns_ = 0;  // When they were counted.
  bool gap_ahead_ = false;
  bool announced_ = false;
  bool is_rank_ = false;
  bool communicates_ = false;
  bool finished_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_JOURNALS_WATCHED_PROCESS_H_
