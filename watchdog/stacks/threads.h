#ifndef WATCHDOG_STACKS_THREADS_H_
#define WATCHDOG_STACKS_THREADS_H_

#include <sys/types.h>

#include <string>
#include <vector>

#include "collectives/journal/format.h"
#include "proto/events.pb.h"
#include "watchdog/stacks/unwinder.h"

namespace rankwatch {

// Each thread's id, name and activity, the main thread first. It watches them for a tenth of a
// second.
std::vector<proto::ThreadStack> ObserveThreads(pid_t pid);

// Whether the thread has blocked any real-time signal.
bool BlocksSignals(pid_t pid, pid_t tid);

// Whether a thread will make no call unless another thread of its process does something first.
// `snapshot` is null if there is none, and `threads` are all of the process's.
bool Inert(const proto::ThreadStack& thread, bool stack_is_complete,
           const journal::ThreadSnapshot* snapshot, const std::vector<proto::ThreadStack>& threads);

}  // namespace rankwatch

#endif  // WATCHDOG_STACKS_THREADS_H_
