#include "watchdog/trace/writer.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "watchdog/trace/format.h"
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

absl::StatusOr<int> CreateFile(const std::filesystem::path& path) {
  const int fd = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (fd < 0) return absl::ErrnoToStatus(errno, "cannot create " + path.string());
  return fd;
}

std::filesystem::path SegmentPath(std::filesystem::path first, int number) {
  return number == 1 ? first : first.replace_extension(absl::StrCat(number, kExtension));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Writer>> Writer::Create(const std::filesystem::path& path,
                                                       size_t segment_bytes) {
  const absl::StatusOr<int> fd = CreateFile(path);
  if (!fd.ok()) return fd.status();
  return std::unique_ptr<Writer>(new Writer(path, *fd, segment_bytes));
}

Writer::Writer(std::filesystem::path path, int fd, size_t segment_bytes)
    : path_(std::move(path)),
      segment_bytes_(segment_bytes),
      start_(FileHeader()),
      unwritten_({start_}),
      thread_(&Writer::WriteUntilClosed, this, fd) {}

Writer::~Writer() { Close().IgnoreError(); }

void Writer::Append(const proto::AgentMessage& message) {
  std::string opening, frame;
  if (bytes_ >= segment_bytes_ && !pinned_) {
    opening = start_;
    AppendSummary(summary_, opening);
    bytes_ = 0;
  }
  AppendFrame(message, frame);
  bytes_ += frame.size();
  if (message.has_hello()) start_ += frame;
  summary_.Add(message.batch());

  const absl::MutexLock lock(mutex_);
  if (pinned_ && bytes_ > 2 * segment_bytes_) {
    status_.Update(absl::ResourceExhaustedError("it reached its size limit, and keeps the error"));
  } else if (unwritten_bytes_ > kMaxUnwrittenBytes) {
    status_.Update(absl::ResourceExhaustedError("the disk was too slow"));
  }
  if (!status_.ok()) return;
  unwritten_bytes_ += opening.size() + frame.size();
  if (!opening.empty()) unwritten_.push_back(std::move(opening));
  unwritten_.back() += frame;
}

absl::Status Writer::StartSegment(int number, int& fd) const {
  const absl::StatusOr<int> next = CreateFile(SegmentPath(path_, number));
  if (!next.ok()) return next.status();
  close(std::exchange(fd, *next));
  if (number > 2) unlink(SegmentPath(path_, number - 2).c_str());
  return absl::OkStatus();
}

void Writer::WriteUntilClosed(int fd) {
  const auto has_work = [this]() ABSL_NO_THREAD_SAFETY_ANALYSIS {
    return closing_ || unwritten_bytes_ > 0;
  };
  absl::Status status;
  int segment = 1;
  for (bool last = false; !last && status.ok();) {
    std::deque<std::string> parts(1);
    {
      const absl::MutexLock lock(mutex_, absl::Condition(&has_work));
      last = mutex_.AwaitWithTimeout(absl::Condition(&closing_), kWriteInterval);
      parts.swap(unwritten_);
      unwritten_bytes_ = 0;
    }
    for (size_t i = 0; i < parts.size() && status.ok(); ++i) {
      if (i > 0) status = StartSegment(++segment, fd);
      if (status.ok()) status = WriteAll(fd, parts[i]);
    }
  }
  close(fd);
  const absl::MutexLock lock(mutex_);
  if (!status.ok()) status_ = std::move(status);
}

absl::Status Writer::Close() {
  if (thread_.joinable()) {
    {
      const absl::MutexLock lock(mutex_);
      closing_ = true;
    }
    thread_.join();
  }
  const absl::MutexLock lock(mutex_);
  return status_;
}

}  // namespace rankwatch::trace
