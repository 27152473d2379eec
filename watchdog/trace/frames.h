#ifndef WATCHDOG_TRACE_FRAMES_H_
#define WATCHDOG_TRACE_FRAMES_H_

#include <string>

#include "proto/coordinator.pb.h"
#include "watchdog/trace/summary.h"

namespace rankwatch::trace {

// What a trace file starts with.
std::string FileHeader();

// Appends the message as format.h lays it out. A hello's key is left out.
void AppendFrame(const proto::AgentMessage& message, std::string& bytes);

// Appends the frames that a segment starts with.
void AppendSummary(const Summary& summary, std::string& bytes);

}  // namespace rankwatch::trace

#endif  // WATCHDOG_TRACE_FRAMES_H_
