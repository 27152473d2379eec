#ifndef WATCHDOG_STACKS_CAPTURE_H_
#define WATCHDOG_STACKS_CAPTURE_H_

#include <sys/types.h>

#include <memory>
#include <string>

#include "collectives/journal/format.h"
#include "proto/events.pb.h"

namespace rankwatch {

struct StackTarget {
  pid_t pid;
  std::shared_ptr<journal::Header> journal;  // Null for a process that is not watched.
  bool in_child = false;                     // Only its main thread is wanted.
  bool python_only = false;                  // Of a Python, only the threads that run its code are.
};

struct StackTools {
  std::string py_spy;
  bool may_signal;  // A thread that is running gives its registers only in a signal handler.
};

bool RunsPython(pid_t pid);

// Appends the process's threads. The first is the one that does the rank's work: the main one,
// unless only another runs the user's Python, as under Ray Train.
//
// It never stops the process, and makes no ptrace call. It can take seconds, or hang with a process
// whose files are on a file system that hangs.
void CaptureStacks(const StackTarget& target, const StackTools& tools, proto::Stacks& stacks);

}  // namespace rankwatch

#endif  // WATCHDOG_STACKS_CAPTURE_H_
