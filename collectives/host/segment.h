#ifndef COLLECTIVES_HOST_SEGMENT_H_
#define COLLECTIVES_HOST_SEGMENT_H_

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "collectives/host/pipe.h"

namespace rankwatch::host {

inline constexpr int kMaxRanks = 64;

// A rank's place in a segment.
struct alignas(64) Seat {
  std::atomic<uint32_t> bell;  // A futex, advanced whenever the rank may have work.
  std::atomic<uint32_t> sleepers;
  std::atomic<bool> taken;  // Set after the two fields below.
  int color;
  int key;

  void Ring();

  // Sleeps unless the bell has rung since it read `heard`.
  void Sleep(uint32_t heard, std::optional<std::chrono::microseconds> limit);
};

// Sends and receives are paired apart from collectives, as in NCCL.
enum class Channel { kCollective, kPointToPoint };

// The shared memory of one communicator: a seat for each rank, and a pipe for each channel and
// ordered pair of ranks. Ranks meet by opening the same name with the same size.
class Segment {
 public:
  // Returns null, with errno set, on failure.
  static std::unique_ptr<Segment> Open(const std::string& name, int size);
  Segment(const Segment&) = delete;
  Segment& operator=(const Segment&) = delete;
  ~Segment();

  std::span<Seat> seats() const { return {reinterpret_cast<Seat*>(memory_), size_}; }
  Pipe pipe(Channel channel, int from, int to) const;

  // Removes the name, once every rank has opened it.
  void Unlink();

  // Takes the pipes' room in /dev/shm now, where running out later would be a SIGBUS.
  bool Reserve();

 private:
  Segment(std::string path, size_t size);

  std::string path_;
  size_t size_;
  size_t pipe_bytes_;
  size_t bytes_;
  int fd_ = -1;
  char* memory_ = nullptr;
};

}  // namespace rankwatch::host

#endif  // COLLECTIVES_HOST_SEGMENT_H_
