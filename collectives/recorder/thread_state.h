#ifndef COLLECTIVES_RECORDER_THREAD_STATE_H_
#define COLLECTIVES_RECORDER_THREAD_STATE_H_

#include <cstdint>

#include "collectives/recorder/quick_clock.h"
#include "collectives/recorder/step_clock.h"

namespace rankwatch::recorder {

// Ids of definitions, or zero.
struct Label {
  uint64_t key;
  uint64_t keys;
  uint64_t site;
};

// After a fork, the slot is the parent's, in memory that the two share.
struct OwnWaitSlot {
  Session* session;
  journal::WaitSlot* slot;
};

// What the calling thread has said about its work.
class ThreadState {
 public:
  // In a shared library, finding a thread-local is a call. `const` lets one serve a whole function.
  [[gnu::const, gnu::noinline]] static ThreadState& Get();

  StepClock& clock() { return clock_; }
  uint64_t CallTimeNs() { return call_clock_.Now(); }
  OwnWaitSlot& wait() { return wait_; }

  // Counts from 1, in the order in which the process's threads first come here.
  uint32_t id();

  // A thread that marks no steps, such as one that only communicates, is in the step that any
  // thread marked last. Before the first mark that is -1.
  int64_t step() const;
  void StartStep();

  // The member that the thread called on last, or zero.
  uint32_t last_member() const { return last_member_; }
  void set_last_member(uint32_t member) { last_member_ = member; }

  // Whether the thread's updates are held on a stream, so that its steps need not hold the thread.
  bool holds_streams() const { return holds_streams_; }
  void set_holds_streams(bool holds) { holds_streams_ = holds; }

  // The label of the next call, to be filled in.
  Label& NextLabel();

  // Returns the label of a call by one of the process's ranks. Each rank gets a label once.
  Label TakeLabel(uint32_t local_rank);
  void ClearLabel();

 private:
  uint32_t id_ = 0;
  uint32_t last_member_ = 0;
  bool holds_streams_ = false;
  int64_t steps_marked_ = 0;
  StepClock clock_;
  QuickClock<> call_clock_;
  OwnWaitSlot wait_ = {};
  Label label_ = {};
  uint64_t label_taken_by_ = 0;  // A bit for each local rank.
};

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_THREAD_STATE_H_
