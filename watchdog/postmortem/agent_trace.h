#ifndef WATCHDOG_POSTMORTEM_AGENT_TRACE_H_
#define WATCHDOG_POSTMORTEM_AGENT_TRACE_H_

#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/coordinator.pb.h"
#include "watchdog/trace/reader.h"

namespace rankwatch {

// The batches of one agent, through all of its segments.
class AgentTrace {
 public:
  struct Item {
    proto::Batch batch;
    bool after_gap = false;  // Events before it are lost.
  };

  // Files that are not traces are named in `unreadable`.
  static absl::StatusOr<std::deque<AgentTrace>> Open(
      const std::vector<std::filesystem::path>& files, std::vector<std::string>& unreadable);

  // Absent if it was damaged.
  const std::optional<proto::Hello>& hello() const { return hello_; }

  const std::filesystem::path& path() const { return path_; }

  // The ids that coordinators gave the job, as far as the trace has been read.
  const std::set<uint64_t>& runs() const { return runs_; }

  // Returns null at the end.
  const Item* Peek() { return ahead_.empty() && !Read() ? nullptr : &ahead_.front(); }
  void Pop() { ahead_.pop_front(); }

  // Whether a batch is still to come that is later than this, or that is the agent's last.
  bool GoesOn(uint64_t job_time_ns);

  // Its earliest segments have been removed.
  bool starts_late() const { return starts_late_; }
  size_t damaged_bytes() const { return damaged_bytes_; }
  size_t bytes_read() const { return *bytes_read_; }

 private:
  bool Read();
  void Take(proto::Batch batch);

  std::deque<trace::Reader> readers_;
  std::optional<proto::Hello> hello_;
  std::filesystem::path path_;
  std::set<uint64_t> runs_;
  std::deque<Item> ahead_;
  std::shared_ptr<size_t> bytes_read_ = std::make_shared<size_t>();
  uint64_t number_ = 0;
  size_t damaged_bytes_ = 0;
  bool starts_late_ = false, in_doubt_ = false;
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_AGENT_TRACE_H_
