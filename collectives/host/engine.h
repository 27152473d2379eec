// Runs the calling thread's calls: at once, or together at the end of its group. Where NCCL queues
// a kernel and returns, this returns when the data has arrived.

#ifndef COLLECTIVES_HOST_ENGINE_H_
#define COLLECTIVES_HOST_ENGINE_H_

#include <nccl.h>

#include <functional>
#include <memory>
#include <string>

#include "collectives/host/endpoint.h"

namespace rankwatch::host {

struct Task {
  std::shared_ptr<Endpoint> endpoint;

  // Tasks of one endpoint and lane run in order; all others run side by side.
  int lane;

  // Does all that it can without waiting, and returns ncclInProgress if more is left. Whoever
  // makes more possible rings the endpoint's bell. May submit further tasks.
  std::function<ncclResult_t()> advance;
};

ncclResult_t Submit(Task task);

void StartGroup();

// `run` is false to discard the group's calls.
ncclResult_t EndGroup(bool run);

// Sets the thread's last error, spoils its open group, and returns `result`.
ncclResult_t Fail(ncclResult_t result, std::string message);
const char* LastError();

}  // namespace rankwatch::host

#endif  // COLLECTIVES_HOST_ENGINE_H_
