#ifndef WATCHDOG_STACKS_UNWINDER_H_
#define WATCHDOG_STACKS_UNWINDER_H_

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <vector>

#include "collectives/journal/format.h"
#include "proto/events.pb.h"

struct Dwfl;

namespace rankwatch {

struct NativeStack {
  std::vector<proto::Site> frames;  // Innermost first.
  bool complete = false;            // It reaches the start of the thread.
};

// Turns snapshots of one process's threads into frames, from the files that the process has mapped.
class Unwinder {
 public:
  explicit Unwinder(pid_t pid);
  Unwinder(const Unwinder&) = delete;
  Unwinder& operator=(const Unwinder&) = delete;
  ~Unwinder();

  NativeStack Unwind(const journal::ThreadSnapshot& snapshot);

 private:
  // `frame_pointer` stands in for that register, if the snapshot lacks it.
  NativeStack Walk(uint64_t frame_pointer);
  const proto::Site& Describe(uint64_t address);
  bool ReadWord(uint64_t address, uint64_t& word) const;

  Dwfl* dwfl_ = nullptr;
  const journal::ThreadSnapshot* snapshot_ = nullptr;
  uint64_t frame_pointer_ = 0;
  std::map<uint64_t, proto::Site> described_;
};

// Whether the frame is in the C library or the C++ runtime.
bool InRuntime(const proto::Site& frame);

}  // namespace rankwatch

#endif  // WATCHDOG_STACKS_UNWINDER_H_
