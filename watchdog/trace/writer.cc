#include "watchdog/trace/writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "watchdog/trace/frames.h"

namespace rankwatch::trace {
namespace {

constexpr size_t kMaxUnwrittenBytes = size_t{32} << 20;

// Small writes are gathered for this long.
constexpr absl::Duration kWriteInterval = absl::Milliseconds(20);

absl::Status WriteAll(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = write(fd, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return absl::ErrnoToStatus(errno, "it could not be written");
    if (written > 0) bytes.remove_prefix(written);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Writer>> Writer::Create(const std::filesystem::path& path,
                                                       size_t max_bytes) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd < 0) return absl::ErrnoToStatus(errno, "cannot create " + path.string());
  return std::unique_ptr<Writer>(new Writer(fd, max_bytes));
}

Writer::Writer(int fd, size_t max_bytes)
    : fd_(fd),
      room_bytes_(max_bytes),
      unwritten_(FileHeader()),
      thread_(&Writer::WriteUntilClosed, this) {}

Writer::~Writer() { Close().IgnoreError(); }

void Writer::Append(const proto::AgentMessage& message) {
  std::string frame;
  AppendFrame(message, frame);

  const absl::MutexLock lock(mutex_);
  if (frame.size() > room_bytes_) {
    status_.Update(absl::ResourceExhaustedError("it reached its size limit"));
  } else if (unwritten_.size() > kMaxUnwrittenBytes) {
    status_.Update(absl::ResourceExhaustedError("the disk was too slow"));
  }
  if (!status_.ok()) return;
  room_bytes_ -= frame.size();
  unwritten_ += frame;
}

void Writer::WriteUntilClosed() {
  const auto has_work = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return closing_ || !unwritten_.empty();
  };
  for (bool last = false; !last;) {
    std::string bytes;
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_work));
      last = mutex_.AwaitWithTimeout(absl::Condition(&closing_), kWriteInterval);
      bytes.swap(unwritten_);
    }
    if (absl::Status status = WriteAll(fd_, bytes); !status.ok()) {
      const absl::MutexLock lock(mutex_);
      status_ = std::move(status);
      return;
    }
  }
}

absl::Status Writer::Close() {
  if (thread_.joinable()) {
    {
      const absl::MutexLock lock(mutex_);
      closing_ = true;
    }
    thread_.join();
    close(fd_);
  }
  const absl::MutexLock lock(mutex_);
  return status_;
}

}  // namespace rankwatch::trace
