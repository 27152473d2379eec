#ifndef WATCHDOG_INSPECT_SAMPLING_H_
#define WATCHDOG_INSPECT_SAMPLING_H_

#include <string>

#include "absl/time/time.h"
#include "proto/inspection.pb.h"
#include "watchdog/inspect/jobs.h"

namespace rankwatch::inspect {

// Whether this process may read that one's memory.
bool MayRead(pid_t pid);

// Watches the job's ranks for `time`, and only reads: no process is stopped, signalled or traced.
// A thread that a hung file system holds is left behind, so the program must end with _exit.
proto::Inspection Watch(const FoundJob& job, const std::string& py_spy, absl::Duration time);

}  // namespace rankwatch::inspect

#endif  // WATCHDOG_INSPECT_SAMPLING_H_
