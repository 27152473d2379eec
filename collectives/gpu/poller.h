#ifndef COLLECTIVES_GPU_POLLER_H_
#define COLLECTIVES_GPU_POLLER_H_

#include "collectives/recorder/session.h"

namespace rankwatch::gpu {

// Starts the thread that reads the lanes' events, and shows what streams and hosts wait for.
void StartPoller(recorder::Session& session);

}  // namespace rankwatch::gpu

#endif  // COLLECTIVES_GPU_POLLER_H_
