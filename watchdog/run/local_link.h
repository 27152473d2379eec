#ifndef WATCHDOG_RUN_LOCAL_LINK_H_
#define WATCHDOG_RUN_LOCAL_LINK_H_

#include <memory>

#include "watchdog/agent/uplink/link.h"
#include "watchdog/coordinator/jobs.h"

namespace rankwatch {

// A link to the coordinator in this process, which analyses each batch on the sender's thread.
// Through gRPC, a rank at its gate would wait for two more threads to wake.
std::unique_ptr<Link> LinkLocally(Jobs& jobs, Link::Wake wake);

}  // namespace rankwatch

#endif  // WATCHDOG_RUN_LOCAL_LINK_H_
