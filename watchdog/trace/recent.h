#ifndef WATCHDOG_TRACE_RECENT_H_
#define WATCHDOG_TRACE_RECENT_H_

#include <cstddef>
#include <string>

#include "proto/coordinator.pb.h"
#include "watchdog/trace/summary.h"

namespace rankwatch::trace {

// The end of one agent's trace, in memory: two segments, each of which starts with a summary of all
// that came before it.
class Recent {
 public:
  explicit Recent(const proto::Hello& hello);

  // A new segment is started once this one has `segment_bytes`, and several times its summary's.
  void Add(const proto::AgentMessage& message, size_t segment_bytes);

  // What is here now stays, and the trace ends with the next segment.
  void Freeze() { frozen_ = true; }

  // Gives up the content of a trace file.
  std::string TakeFile();

 private:
  static constexpr size_t kMaxSummaryBytes = size_t{8} << 20;

  Summary summary_{kMaxSummaryBytes};
  std::string start_, older_, newer_;
  size_t summary_bytes_ = 0;
  bool frozen_ = false;
};

}  // namespace rankwatch::trace

#endif  // WATCHDOG_TRACE_RECENT_H_
