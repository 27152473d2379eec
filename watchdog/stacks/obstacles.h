#ifndef WATCHDOG_STACKS_OBSTACLES_H_
#define WATCHDOG_STACKS_OBSTACLES_H_

#include <sys/types.h>

#include <vector>

#include "proto/events.pb.h"

namespace rankwatch {

// Says what each of a process's threads waits for, as far as its system call shows. It reads only
// /proc, so a file system that hangs does not hold it.
void FindObstacles(pid_t pid, std::vector<proto::ThreadStack>& threads);

}  // namespace rankwatch

#endif  // WATCHDOG_STACKS_OBSTACLES_H_
