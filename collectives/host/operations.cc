// NCCL's collectives, sends, receives and groups, on host memory. Streams are ignored.

#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "collectives/host/endpoint.h"
#include "collectives/host/engine.h"
#include "collectives/host/exchange.h"
#include "collectives/host/reduction.h"

namespace rankwatch::host {
namespace {

constexpr int kCollectiveLane = 0;
constexpr int kEveryRank = -1;

// A reduction goes in rounds of this much per rank, which bounds its scratch memory.
constexpr size_t kRoundBytes = size_t{1} << 20;

ncclResult_t Check(ncclComm_t comm, ncclDataType_t type, int rank = 0) {
  if (comm == nullptr) return Fail(ncclInvalidArgument, "the communicator is null");
  if (ElementBytes(type) == 0) return Fail(ncclInvalidArgument, "the data type is unknown");
  if (rank < 0 || rank >= comm->endpoint->size) {
    return Fail(ncclInvalidArgument, "the root or peer is not a rank of the communicator");
  }
  return ncclSuccess;
}

// Who sends to whom in a collective, and where each block lies.
struct Pattern {
  int source = kEveryRank;
  int destination = kEveryRank;
  bool send_block_per_peer = false;
  bool receive_block_per_peer = false;
};

// Plans the moves of `bytes` from each block of `send`, which are `stride` apart, and makes the
// rank's move to itself.
Exchange Plan(const Endpoint& self, Pattern pattern, const char* send, size_t stride, char* receive,
              size_t bytes) {
  const auto sends = [&](int rank) {
    return pattern.source == kEveryRank || pattern.source == rank;
  };
  const auto receives = [&](int rank) {
    return pattern.destination == kEveryRank || pattern.destination == rank;
  };
  const auto from = [&](int peer) {
    return send + (pattern.send_block_per_peer ? peer : 0) * stride;
  };
  const auto to = [&](int peer) {
    return receive + (pattern.receive_block_per_peer ? peer : 0) * bytes;
  };
  Exchange exchange(self, Channel::kCollective);
  for (int peer = 0; peer < self.size; ++peer) {
    if (peer == self.rank) {
      if (sends(peer) && receives(peer) && bytes > 0) std::memmove(to(peer), from(peer), bytes);
      continue;
    }
    if (sends(self.rank) && receives(peer)) exchange.Send(peer, from(peer), bytes);
    if (sends(peer) && receives(self.rank)) exchange.Receive(peer, to(peer), bytes);
  }
  return exchange;
}

ncclResult_t Copy(ncclComm_t comm, Pattern pattern, const void* send, void* receive, size_t count,
                  ncclDataType_t type, int root = 0) {
  if (const ncclResult_t result = Check(comm, type, root); result != ncclSuccess) return result;
  const size_t bytes = count * ElementBytes(type);
  // Planned when its turn comes, since an earlier call of the group may produce its input.
  return Submit({comm->endpoint, kCollectiveLane,
                 [=, &self = *comm->endpoint, exchange = std::optional<Exchange>()]() mutable {
                   if (!exchange) {
                     exchange = Plan(self, pattern, static_cast<const char*>(send), bytes,
                                     static_cast<char*>(receive), bytes);
                   }
                   return (*exchange)();
                 }});
}

// Gathers every rank's part, round by round, and combines the parts.
struct Reducer {
  const Endpoint* self;
  Pattern pattern;
  const char* send;
  char* receive;
  size_t bytes;
  ncclDataType_t type;
  ncclRedOp_t op;
  std::vector<char> premultiplier;

  size_t done = 0;
  std::vector<char> scaled, parts;
  std::optional<Exchange> exchange;

  ncclResult_t operator()() {
    const size_t element = ElementBytes(type);
    if (!premultiplier.empty()) {
      scaled.assign(send, send + bytes * (pattern.send_block_per_peer ? self->size : 1));
      Scale(scaled.data(), scaled.size() / element, type, std::exchange(premultiplier, {}).data());
      send = scaled.data();
    }
    while (done < bytes) {
      const size_t round = std::min(bytes - done, kRoundBytes);
      if (!exchange) {
        parts.resize(round * self->size);
        exchange = Plan(*self, pattern, send + done, bytes, parts.data(), round);
      }
      if ((*exchange)() == ncclInProgress) return ncclInProgress;
      if (pattern.destination == kEveryRank || pattern.destination == self->rank) {
        Reduce(parts.data(), self->size, round / element, type, op, receive + done);
      }
      exchange.reset();
      done += round;
    }
    return ncclSuccess;
  }
};

ncclResult_t Combine(ncclComm_t comm, Pattern pattern, const void* send, void* receive,
                     size_t count, ncclDataType_t type, ncclRedOp_t op, int root = 0) {
  if (const ncclResult_t result = Check(comm, type, root); result != ncclSuccess) return result;
  pattern.receive_block_per_peer = true;
  Reducer reducer = {comm->endpoint.get(),
                     pattern,
                     static_cast<const char*>(send),
                     static_cast<char*>(receive),
                     count * ElementBytes(type),
                     type,
                     op};
  if (op >= ncclNumOps) {
    const auto custom = comm->endpoint->premultipliers.find(op);
    if (custom == comm->endpoint->premultipliers.end() ||
        custom->second.size() != ElementBytes(type)) {
      return Fail(ncclInvalidArgument, "the reduction is unknown, or was made for another type");
    }
    reducer.op = ncclSum;
    reducer.premultiplier = custom->second;
  }
  return Submit({comm->endpoint, kCollectiveLane, std::move(reducer)});
}

}  // namespace
}  // namespace rankwatch::host

namespace host = rankwatch::host;

ncclResult_t ncclAllReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t) {
  return host::Combine(comm, {}, send, recv, count, type, op);
}

ncclResult_t ncclReduce(const void* send, void* recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t) {
  return host::Combine(comm, {.destination = root}, send, recv, count, type, op, root);
}

ncclResult_t ncclReduceScatter(const void* send, void* recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t) {
  return host::Combine(comm, {.send_block_per_peer = true}, send, recv, count, type, op);
}

ncclResult_t ncclBroadcast(const void* send, void* recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t) {
  return host::Copy(comm, {.source = root}, send, recv, count, type, root);
}

ncclResult_t ncclBcast(void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
  return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void* send, void* recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t) {
  return host::Copy(comm, {.receive_block_per_peer = true}, send, recv, count, type);
}

ncclResult_t ncclAlltoAll(const void* send, void* recv, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t) {
  return host::Copy(comm, {.send_block_per_peer = true, .receive_block_per_peer = true}, send, recv,
                    count, type);
}

ncclResult_t ncclGather(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t) {
  return host::Copy(comm, {.destination = root, .receive_block_per_peer = true}, send, recv, count,
                    type, root);
}

ncclResult_t ncclScatter(const void* send, void* recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t) {
  return host::Copy(comm, {.source = root, .send_block_per_peer = true}, send, recv, count, type,
                    root);
}

ncclResult_t ncclSend(const void* send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t) {
  if (const ncclResult_t result = host::Check(comm, type, peer); result != ncclSuccess) {
    return result;
  }
  host::Exchange exchange(*comm->endpoint, host::Channel::kPointToPoint);
  exchange.Send(peer, send, count * host::ElementBytes(type));
  return host::Submit({comm->endpoint, /*lane=*/1 + peer, std::move(exchange)});
}

ncclResult_t ncclRecv(void* recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t) {
  if (const ncclResult_t result = host::Check(comm, type, peer); result != ncclSuccess) {
    return result;
  }
  host::Exchange exchange(*comm->endpoint, host::Channel::kPointToPoint);
  exchange.Receive(peer, recv, count * host::ElementBytes(type));
  return host::Submit({comm->endpoint, /*lane=*/-1 - peer, std::move(exchange)});
}

ncclResult_t ncclGroupStart() {
  host::StartGroup();
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() { return host::EndGroup(/*run=*/true); }

ncclResult_t ncclGroupSimulateEnd(ncclSimInfo_t*) { return host::EndGroup(/*run=*/false); }

ncclResult_t ncclRedOpCreatePreMulSum(ncclRedOp_t* op, void* scalar, ncclDataType_t type,
                                      ncclScalarResidence_t, ncclComm_t comm) {
  if (const ncclResult_t result = host::Check(comm, type); result != ncclSuccess) return result;
  auto& premultipliers = comm->endpoint->premultipliers;
  const int handle = premultipliers.empty() ? ncclNumOps : premultipliers.rbegin()->first + 1;
  const char* bytes = static_cast<const char*>(scalar);
  premultipliers[handle].assign(bytes, bytes + host::ElementBytes(type));
  *op = static_cast<ncclRedOp_t>(handle);
  return ncclSuccess;
}

ncclResult_t ncclRedOpDestroy(ncclRedOp_t op, ncclComm_t comm) {
  return comm != nullptr && comm->endpoint->premultipliers.erase(op) == 1
             ? ncclSuccess
             : host::Fail(ncclInvalidArgument, "the reduction is unknown");
}
