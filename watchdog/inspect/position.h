#ifndef WATCHDOG_INSPECT_POSITION_H_
#define WATCHDOG_INSPECT_POSITION_H_

#include <optional>

#include "proto/inspection.pb.h"
#include "proto/report.pb.h"

namespace rankwatch::inspect {

// The wait that the thread is in, with no ranks. Nothing if it is elsewhere. Only the rank's
// `first` thread may be waiting merely because it runs.
std::optional<proto::ShownWait> WaitOf(const proto::ThreadStack& thread, bool uses_gpu,
                                       bool first = false);

// Of the first of the rank's own threads that is in one.
std::optional<proto::ShownWait> WaitOf(const proto::SeenRank& rank);

}  // namespace rankwatch::inspect

#endif  // WATCHDOG_INSPECT_POSITION_H_
