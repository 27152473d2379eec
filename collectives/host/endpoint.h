#ifndef COLLECTIVES_HOST_ENDPOINT_H_
#define COLLECTIVES_HOST_ENDPOINT_H_

#include <nccl.h>

#include <atomic>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "collectives/host/segment.h"

namespace rankwatch::host {

// One rank's end of a communicator.
struct Endpoint {
  std::string name;
  std::unique_ptr<Segment> segment;
  int rank;
  int size;
  int children = 0;
  std::map<std::string, int> shrinks;  // By the ranks left out, which do not count them.
  std::atomic<bool> aborted = false;
  std::map<int, std::vector<char>> premultipliers;  // By the handle of a custom reduction.

  Seat& seat() const { return segment->seats()[rank]; }
};

}  // namespace rankwatch::host

// A call shares the endpoint, so that another thread may abort the communicator under it.
struct ncclComm {
  std::shared_ptr<rankwatch::host::Endpoint> endpoint;
};

#endif  // COLLECTIVES_HOST_ENDPOINT_H_
