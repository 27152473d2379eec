#ifndef COLLECTIVES_NCCL_GROUP_H_
#define COLLECTIVES_NCCL_GROUP_H_

#include <cstddef>

#include "collectives/recorder/recorder.h"

namespace rankwatch::nccl {

// The calling thread's open NCCL group. Its calls are recorded when it ends, since a group that is
// only simulated, or in which NCCL refuses a call, runs none of them.
class Group {
 public:
  static Group& Get();

  bool open() const { return depth_ > 0; }
  void Start() { ++depth_; }

  // Records the call now, or at the end of the open group.
  void Submit(recorder::Session& session, recorder::Call& call);

  // NCCL refused a call, and will fail the whole group.
  void Spoil() { spoiled_ = open(); }

  // Call before forwarding the end of a group. `runs` is false for a simulation.
  void End(bool runs);

  // Call with NCCL's answer to the end of a group.
  void Ended(bool accepted);

 private:
  [[gnu::noinline]] bool Reserve();

  int depth_ = 0;
  bool spoiled_ = false;
  recorder::Call* calls_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

}  // namespace rankwatch::nccl

#endif  // COLLECTIVES_NCCL_GROUP_H_
