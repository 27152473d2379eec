#ifndef WATCHDOG_TRACE_WRITER_H_
#define WATCHDOG_TRACE_WRITER_H_

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>
#include <thread>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "proto/coordinator.pb.h"

namespace rankwatch::trace {

// Writes a trace on a thread of its own, so that a slow or full disk holds up nobody. After the
// first failure it writes no more, and the file stays readable up to there.
class Writer {
 public:
  static constexpr size_t kDefaultMaxBytes = size_t{256} << 20;

  // The file is new, and readable by its owner only.
  static absl::StatusOr<std::unique_ptr<Writer>> Create(const std::filesystem::path& path,
                                                        size_t max_bytes = kDefaultMaxBytes);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;
  ~Writer();

  void Append(const proto::AgentMessage& message);

  // Writes what is left, and returns why the trace is incomplete, if it is.
  absl::Status Close();

 private:
  Writer(int fd, size_t max_bytes);
  void WriteUntilClosed();

  const int fd_;
  absl::Mutex mutex_;
  size_t room_bytes_ ABSL_GUARDED_BY(mutex_);
  std::string unwritten_ ABSL_GUARDED_BY(mutex_);
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace rankwatch::trace

#endif  // WATCHDOG_TRACE_WRITER_H_
