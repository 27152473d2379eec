// Reads a thread through /proc, which neither stops it nor interrupts its system call.

#ifndef COLLECTIVES_JOURNAL_SNAPSHOT_H_
#define COLLECTIVES_JOURNAL_SNAPSHOT_H_

#include <sys/types.h>

#include "collectives/journal/format.h"

namespace rankwatch::journal {

// Fills in a snapshot of thread `snapshot.tid`, if it is blocked or stopped. Another process's
// threads can be read only with the right to trace it, though no ptrace call is made.
bool SnapshotBlocked(pid_t pid, ThreadSnapshot& snapshot);

// Copies what is above the snapshot's stack pointer from `memory`, a /proc/PID/mem. It may be
// called in a signal handler.
void CopyStack(const char* memory, ThreadSnapshot& snapshot);

}  // namespace rankwatch::journal

#endif  // COLLECTIVES_JOURNAL_SNAPSHOT_H_
