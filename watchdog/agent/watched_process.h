#ifndef WATCHDOG_AGENT_WATCHED_PROCESS_H_
#define WATCHDOG_AGENT_WATCHED_PROCESS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "collectives/journal/reader.h"
#include "proto/events.pb.h"
#include "watchdog/agent/decoder.h"
#include "watchdog/agent/descriptor.h"
#include "watchdog/agent/process_table.h"

namespace rankwatch {

// A process that has handed over its journal.
class WatchedProcess {
 public:
  using Verified = google::protobuf::Map<uint64_t, uint64_t>;

  // `id` names the process in events. Returns null if the descriptor is not a journal.
  static std::unique_ptr<WatchedProcess> Open(const Descriptor& journal, pid_t pid, uint64_t id);
  WatchedProcess(const WatchedProcess&) = delete;
  WatchedProcess& operator=(const WatchedProcess&) = delete;
  ~WatchedProcess();

  // Appends what the process has written since the last call, and its exit once NoticeExit has
  // seen that.
  void Read(std::vector<proto::Event>& events);
  void NoticeExit() { exited_ |= !process_ || !process_->Running(); }

  // Its exit has been read.
  bool finished() const { return finished_; }

  void SetVerified(const Verified& verified);
  void SetGateState(journal::GateState state);

  const std::optional<ProcessId>& process() const { return process_; }

 private:
  WatchedProcess(void* memory, size_t bytes, journal::Reader reader, pid_t pid, uint64_t id);
  proto::Event& Append(std::vector<proto::Event>& events, proto::Event event = {});

  void* const memory_;
  const size_t bytes_;
  journal::Reader reader_;
  Decoder decoder_;
  const pid_t pid_;
  const uint64_t id_;
  const std::optional<ProcessId> process_;
  uint64_t time_ns_ = 0;
  uint64_t dropped_ = 0;
  bool announced_ = false;
  bool exited_ = false;
  bool finished_ = false;
};

std::string HostName();

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_WATCHED_PROCESS_H_
