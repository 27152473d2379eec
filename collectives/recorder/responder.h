// A thread that gives the agent snapshots of the process's other threads, where the agent cannot
// take them itself: it may lack the right, and /proc shows nothing of a thread that is running.

#ifndef COLLECTIVES_RECORDER_RESPONDER_H_
#define COLLECTIVES_RECORDER_RESPONDER_H_

#include "collectives/recorder/session.h"

namespace rankwatch::recorder {

// Starts the thread, unless it runs. It ends when the process has left its last communicator, or
// under the PyTorch hook with the process. Call with `members_mutex` held.
void StartResponder(Session& session);

// Starts a detached thread named "rankwatch", which takes none of the program's signals.
bool StartThread(void* (*run)(void*), void* argument);

}  // namespace rankwatch::recorder

#endif  // COLLECTIVES_RECORDER_RESPONDER_H_
