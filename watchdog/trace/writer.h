#ifndef WATCHDOG_TRACE_WRITER_H_
#define WATCHDOG_TRACE_WRITER_H_

#include <cstddef>
#include <deque>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/coordinator.pb.h"
#include "watchdog/trace/summary.h"

namespace rankwatch::trace {

// Writes a trace on a thread of its own, so that a slow or full disk holds up nobody. It keeps the
// latest two segments. After the first failure it writes no more, and the files stay readable.
class Writer {
 public:
  static constexpr size_t kDefaultSegmentBytes = size_t{64} << 20;

  // The files are new, and readable by their owner only.
  static absl::StatusOr<std::unique_ptr<Writer>> Create(
      const std::filesystem::path& path, size_t segment_bytes = kDefaultSegmentBytes);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  // The hello comes first.
  void Append(const proto::AgentMessage& message);

  // While it is pinned nothing is removed, and the trace ends when a segment has twice its size.
  void SetPinned(bool pinned) { pinned_ = pinned; }

  // Writes what is left, and returns why the trace is incomplete, if it is.
  absl::Status Close();

 private:
  static constexpr size_t kMaxSummaryBytes = size_t{8} << 20;

  Writer(std::filesystem::path path, int fd, size_t segment_bytes);
  void WriteUntilClosed(int fd);
  absl::Status StartSegment(int number, int& fd) const;

  const std::filesystem::path path_;
  const size_t segment_bytes_;

  // Only for the thread that appends.
  Summary summary_{kMaxSummaryBytes};
  std::string start_;  // Of every segment.
  size_t bytes_ = 0;   // In this segment, after its summary.
  bool pinned_ = false;

  absl::Mutex mutex_;
  std::deque<std::string> unwritten_ ABSL_GUARDED_BY(mutex_);  // Each further one is a new segment.
  size_t unwritten_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace rankwatch::trace

#endif  // WATCHDOG_TRACE_WRITER_H_
