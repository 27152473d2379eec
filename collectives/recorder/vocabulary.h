// The numbers that the recorder writes for the enums of proto/events.proto, which it cannot link.

#ifndef COLLECTIVES_RECORDER_VOCABULARY_H_
#define COLLECTIVES_RECORDER_VOCABULARY_H_

#include <cstdint>

namespace rankwatch::recorder {

enum Operation : uint8_t {
  kAllReduce = 1,
  kBroadcast,
  kReduce,
  kAllGather,
  kReduceScatter,
  kAllToAll,
  kGather,
  kScatter,
  kSend,
  kReceive,
  kConnect = 13,
  kSplit,
  kRegisterWindow,
  kMakeDeviceCommunicator,
  kSuspend,
  kResume,
};

constexpr bool IsTransfer(uint8_t operation) { return operation == kSend || operation == kReceive; }

enum WaitState : uint32_t {
  kPresumed,
  kBlocked,
  kQueued,
  kRunning,
};

enum MarkKind : uint32_t {
  kStepMark = 1,
  kCheckedUpdate,
  kUncheckedUpdate,
  kGateTimedOut,
  kRegrouped,
  kProgress,
  kGpuStep,
};

constexpr MarkKind UpdateMark(bool checked) { return checked ? kCheckedUpdate : kUncheckedUpdate; }

enum NoteKind : uint32_t {
  kUserNote = 0,
  kNotWatched,
};

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_VOCABULARY_H_
