#ifndef WATCHDOG_BASE_DESCRIPTOR_H_
#define WATCHDOG_BASE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace rankwatch {

// Owns a file descriptor, or -1.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(std::exchange(other.fd_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) close(fd_);
  }

  int get() const { return fd_; }
  bool valid() const { return fd_ >= 0; }

  // Reads and discards what a non-blocking descriptor has.
  void Drain() const {
    for (char bytes[8]; read(fd_, bytes, sizeof bytes) > 0;) {
    }
  }

 private:
  int fd_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_BASE_DESCRIPTOR_H_
