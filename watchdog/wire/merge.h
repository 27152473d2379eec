#ifndef WATCHDOG_WIRE_MERGE_H_
#define WATCHDOG_WIRE_MERGE_H_

#include <vector>

#include "proto/events.pb.h"

namespace rankwatch {

// Folds each collective into an earlier event in which another rank made the same one, so that the
// coordinator's work grows with nodes and not with ranks. Each process's events keep their order.
std::vector<proto::Event> MergeCalls(std::vector<proto::Event> events);

// Leaves out the callers of each call that has the same as the one before it.
void NameCallersOnce(proto::Batch& batch);

}  // namespace rankwatch

#endif  // WATCHDOG_WIRE_MERGE_H_
