// NCCL's collectives, sends, receives and groups.

#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "tests/simulated_gpu/capture.h"
#include "tests/simulated_gpu/communicator.h"

namespace {

using rankwatch::simulated::Communicator;
using rankwatch::simulated::Stream;

struct Call {
  Communicator* communicator;
  rankwatch::simulated::Work run;
  size_t count;
};

thread_local int depth = 0;
thread_local std::map<Stream*, std::vector<Call>> grouped;
std::atomic<bool> broken = false;

template <typename Function, typename... Args>
ncclResult_t Queue(ncclComm_t comm, cudaStream_t stream, Function function, Args... args) {
  Communicator& communicator = Communicator::Of(comm);
  if (communicator.state != ncclSuccess) return ncclInvalidArgument;
  // Inside NCCL, a default stream is that of the communicator's device.
  const int device = std::exchange(rankwatch::simulated::CurrentDevice(), communicator.device);
  grouped[&Stream::Of(stream)].push_back(
      {&communicator, [=, &communicator] { function(args..., communicator.host.load(), stream); },
       std::get<size_t>(std::tuple(args...))});
  rankwatch::simulated::CurrentDevice() = device;
  ncclGroupStart();
  return ncclGroupEnd();
}

// NCCL may hang at such a call or go on with wrong data. The host transport mostly goes on.
bool HangsAtUnequalSizes(const Call& call) {
  if (std::getenv("SIMULATED_GPU_UNEQUAL_SIZES_HANG") == nullptr) return false;
  uint64_t bounds[] = {call.count, ~call.count};
  HOST(ncclAllReduce)(bounds, bounds, 2, ncclUint64, ncclMax, call.communicator->host, nullptr);
  return bounds[0] != ~bounds[1];
}

void Launch(Stream& stream, const std::vector<Call>& calls) {
  // A graph's calls are not waited for when their communicator ends.
  const int counted = CaptureOf(stream) == nullptr;
  for (const Call& call : calls) call.communicator->unfinished += counted;
  // NCCL runs a communicator's launches in order, whichever streams they are on.
  std::map<Communicator*, int> turns;
  for (const Call& call : calls) {
    if (counted != 0 && !turns.contains(call.communicator)) {
      turns[call.communicator] = call.communicator->launched++;
    }
  }
  stream.Submit([=, hangs = broken.load()] {
    for (const auto& [communicator, turn] : turns) {
      for (int now = 0; (now = communicator->turn) != turn;) communicator->turn.wait(now);
    }
    if (hangs || HangsAtUnequalSizes(calls.front())) pause();
    HOST(ncclGroupStart)();
    for (const Call& call : calls) {
      if (!call.communicator->aborted) call.run();
    }
    HOST(ncclGroupEnd)();
    for (const auto& [communicator, turn] : turns) {
      communicator->turn = turn + 1;
      communicator->turn.notify_all();
    }
    for (const Call& call : calls) {
      call.communicator->unfinished -= counted;
      call.communicator->unfinished.notify_all();
    }
  });
}

}  // namespace

// Later calls start on the GPU and never end, as when a link has failed.
extern "C" void simulatedBreakTransport() { broken = true; }

ncclResult_t ncclGroupStart() {
  ++depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (--depth > 0 || grouped.empty()) return ncclSuccess;
  Communicator& first = *grouped.begin()->second.front().communicator;
  return first.Run([by_stream = std::exchange(grouped, {})] {
    for (const auto& [stream, calls] : by_stream) Launch(*stream, calls);
    return ncclSuccess;
  });
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclAllReduce), in, out, count, type, op);
}

ncclResult_t ncclReduceScatter(const void* in, void* out, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclReduceScatter), in, out, count, type, op);
}

ncclResult_t ncclReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclReduce), in, out, count, type, op, root);
}

ncclResult_t ncclAllGather(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclAllGather), in, out, count, type);
}

ncclResult_t ncclAlltoAll(const void* in, void* out, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclAlltoAll), in, out, count, type);
}

ncclResult_t ncclBroadcast(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclBroadcast), in, out, count, type, root);
}

ncclResult_t ncclGather(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclGather), in, out, count, type, root);
}

ncclResult_t ncclScatter(const void* in, void* out, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclScatter), in, out, count, type, root);
}

ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclBroadcast), data, data, count, type, root);
}

ncclResult_t ncclSend(const void* in, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclSend), in, count, type, peer);
}

ncclResult_t ncclRecv(void* out, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Queue(comm, stream, HOST(ncclRecv), out, count, type, peer);
}
