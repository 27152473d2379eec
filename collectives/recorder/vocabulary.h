// The enums of proto/events.proto that the recorder writes. The build makes enums.h from that file.

#ifndef COLLECTIVES_RECORDER_VOCABULARY_H_
#define COLLECTIVES_RECORDER_VOCABULARY_H_

#include <cstdint>

#include "collectives/recorder/enums.h"

namespace rankwatch::recorder {

constexpr bool IsTransfer(uint8_t operation) { return operation == kSend || operation == kRecv; }

constexpr MarkKind UpdateMark(bool checked) { return checked ? kCheckedUpdate : kUncheckedUpdate; }

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_VOCABULARY_H_
