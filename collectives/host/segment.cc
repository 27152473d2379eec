#include "collectives/host/segment.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <climits>
#include <ctime>
#include <string_view>
#include <utility>

namespace rankwatch::host {
namespace {

// A container has only 64 MB of /dev/shm.
constexpr size_t kPipeBudgetBytes = size_t{4} << 20;

constexpr std::string_view kPrefix = "rankwatch-host-";
constexpr int kLockedWithinSeconds = 60;

// A job that is killed before its ranks have met cannot remove its file. Live ranks hold a lock on
// theirs, from a moment after they make it.
void RemoveAbandoned() {
  DIR* folder = opendir("/dev/shm");
  if (folder == nullptr) return;
  while (const dirent* entry = readdir(folder)) {
    if (!std::string_view(entry->d_name).starts_with(kPrefix)) continue;
    const int fd = shm_open(entry->d_name, O_RDWR | O_CLOEXEC, 0);
    if (fd < 0) continue;
    struct stat file = {};
    if (fstat(fd, &file) == 0 && std::time(nullptr) - file.st_mtime > kLockedWithinSeconds &&
        flock(fd, LOCK_EX | LOCK_NB) == 0) {
      shm_unlink(entry->d_name);
    }
    close(fd);
  }
  closedir(folder);
}

}  // namespace

void Seat::Ring() {
  ++bell;
  if (sleepers > 0) syscall(SYS_futex, &bell, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

void Seat::Sleep(uint32_t heard, std::optional<std::chrono::microseconds> limit) {
  const timespec timeout = {.tv_nsec = limit ? limit->count() * 1000 : 0};
  ++sleepers;
  syscall(SYS_futex, &bell, FUTEX_WAIT, heard, limit ? &timeout : nullptr, nullptr, 0);
  --sleepers;
}

Segment::Segment(std::string path, size_t size)
    : path_(std::move(path)),
      size_(size),
      pipe_bytes_(std::clamp<size_t>(std::bit_floor(kPipeBudgetBytes / (2 * size * size)), 1 << 10,
                                     256 << 10)),
      bytes_(size * sizeof(Seat) + 2 * size * size * Pipe::Footprint(pipe_bytes_)) {}

std::unique_ptr<Segment> Segment::Open(const std::string& name, int size) {
  RemoveAbandoned();
  std::unique_ptr<Segment> segment(
      new Segment("/" + std::string(kPrefix) + name + "-" + std::to_string(size), size));
  segment->fd_ = shm_open(segment->path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (segment->fd_ < 0 || flock(segment->fd_, LOCK_SH) != 0 ||
      ftruncate(segment->fd_, segment->bytes_) != 0 ||
      fallocate(segment->fd_, 0, 0, size * sizeof(Seat)) != 0) {
    return nullptr;
  }
  void* memory =
      mmap(nullptr, segment->bytes_, PROT_READ | PROT_WRITE, MAP_SHARED, segment->fd_, 0);
  if (memory == MAP_FAILED) return nullptr;
  segment->memory_ = static_cast<char*>(memory);
  return segment;
}

Segment::~Segment() {
  const int error = errno;
  Unlink();
  if (memory_ != nullptr) munmap(memory_, bytes_);
  if (fd_ >= 0) close(fd_);
  errno = error;
}

Pipe Segment::pipe(Channel channel, int from, int to) const {
  const size_t index = (static_cast<size_t>(channel) * size_ + from) * size_ + to;
  return {memory_ + size_ * sizeof(Seat) + index * Pipe::Footprint(pipe_bytes_), pipe_bytes_};
}

void Segment::Unlink() {
  if (!path_.empty()) shm_unlink(std::exchange(path_, "").c_str());
}

bool Segment::Reserve() {
  int result = 0;
  do {
    result = fallocate(fd_, 0, 0, bytes_);
  } while (result != 0 && errno == EINTR);
  if (result == 0) close(std::exchange(fd_, -1));
  return result == 0;
}

}  // namespace rankwatch::host
