#ifndef COLLECTIVES_HOST_PIPE_H_
#define COLLECTIVES_HOST_PIPE_H_

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace rankwatch::host {

// A stream of bytes from one rank to another, in shared memory. It has no framing, so calls that
// disagree read each other's bytes or wait for ever, as they do in NCCL.
class Pipe {
 public:
  static constexpr size_t Footprint(size_t capacity) { return sizeof(Offsets) + capacity; }

  Pipe(char* memory, size_t capacity)
      : offsets_(*reinterpret_cast<Offsets*>(memory)),
        ring_(memory + sizeof(Offsets)),
        capacity_(capacity) {}

  // Both move what they can up to the end of the ring, and return how many bytes that was.

  size_t Write(const char* data, size_t bytes) {
    const uint64_t written = offsets_.written;
    const size_t start = written % capacity_;
    bytes = std::min({bytes, capacity_ - (written - offsets_.read), capacity_ - start});
    std::memcpy(ring_ + start, data, bytes);
    offsets_.written = written + bytes;
    return bytes;
  }

  size_t Read(char* data, size_t bytes) {
    const uint64_t read = offsets_.read;
    const size_t start = read % capacity_;
    bytes = std::min({bytes, offsets_.written - read, capacity_ - start});
    std::memcpy(data, ring_ + start, bytes);
    offsets_.read = read + bytes;
    return bytes;
  }

 private:
  struct Offsets {
    alignas(64) std::atomic<uint64_t> written;
    alignas(64) std::atomic<uint64_t> read;
  };

  Offsets& offsets_;
  char* ring_;
  size_t capacity_;
};

}  // namespace rankwatch::host

#endif  // COLLECTIVES_HOST_PIPE_H_
