// The NCCL functions that make and end communicators.

#include <nccl.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <functional>
#include <memory>
#include <random>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <utility>

#include "collectives/host/endpoint.h"
#include "collectives/host/engine.h"

namespace rankwatch::host {
namespace {

// A unique id holds a name, and nothing else of it reaches a path.
std::string NameOf(std::string_view seed) {
  return std::to_string(std::hash<std::string_view>()(seed));
}
std::string NameOf(const ncclUniqueId& id) { return NameOf({id.internal, sizeof id.internal}); }

ncclUniqueId IdFrom(const std::string& text) {
  ncclUniqueId id = {};
  text.copy(id.internal, sizeof id.internal);
  return id;
}

std::string NextChildSeed(const Endpoint& parent) {
  return parent.name + "/" + std::to_string(parent.children);
}

ncclResult_t SharedMemoryError() {
  return Fail(ncclSystemError, std::string("cannot use /dev/shm: ") + std::strerror(errno));
}

struct Arrival {
  std::string name;
  int rank;
  int size;
  int color = 0;
  int key = 0;
};

// Takes a seat, and calls `then` once every rank has.
ncclResult_t Meet(const Arrival& arrival,
                  std::function<ncclResult_t(const std::shared_ptr<Endpoint>&)> then) {
  if (arrival.rank < 0 || arrival.rank >= arrival.size || arrival.size > kMaxRanks) {
    return Fail(ncclInvalidArgument, "the rank must be below the size, and the size at most 64");
  }
  std::unique_ptr<Segment> segment = Segment::Open(arrival.name, arrival.size);
  if (segment == nullptr) return SharedMemoryError();
  auto self =
      std::make_shared<Endpoint>(arrival.name, std::move(segment), arrival.rank, arrival.size);
  self->seat().color = arrival.color;
  self->seat().key = arrival.key;
  self->seat().taken = true;
  for (Seat& seat : self->segment->seats()) seat.Ring();

  return Submit({self, /*lane=*/0, [self, then = std::move(then)] {
                   const auto taken = [](const Seat& seat) { return seat.taken.load(); };
                   if (!std::ranges::all_of(self->segment->seats(), taken)) return ncclInProgress;
                   self->segment->Unlink();
                   return then(self);
                 }});
}

// As in NCCL, the handle of a new communicator is stored at once, even in a group, while that of
// a child is stored when it is complete.
enum class Store { kAtOnce, kWhenComplete };

ncclResult_t Connect(const std::string& name, int rank, int size, ncclComm_t* result, Store store) {
  if (result == nullptr) return Fail(ncclInvalidArgument, "the result pointer is null");
  *result = store == Store::kAtOnce ? new ncclComm : nullptr;
  const ncclResult_t status =
      Meet({name, rank, size}, [result, early = *result](const std::shared_ptr<Endpoint>& self) {
        if (!self->segment->Reserve()) return SharedMemoryError();
        (early != nullptr ? early : * result = new ncclComm)->endpoint = self;
        return ncclSuccess;
      });
  if (status != ncclSuccess) delete std::exchange(*result, nullptr);
  return status;
}

// `meeting` has every rank's colour and key.
ncclResult_t ConnectSplit(const Endpoint& meeting, ncclComm_t* result) {
  const Seat& mine = meeting.seat();
  if (mine.color == NCCL_SPLIT_NOCOLOR) return ncclSuccess;
  int rank = 0, size = 0;
  for (const Seat& seat : meeting.segment->seats()) {
    if (seat.color != mine.color) continue;
    ++size;
    rank += std::tuple(seat.key, &seat) < std::tuple(mine.key, &mine);
  }
  return Connect(NameOf(meeting.name + "/" + std::to_string(mine.color)), rank, size, result,
                 Store::kWhenComplete);
}

// Like NCCL's abort, this ends the rank's own calls and tells no peer.
void Interrupt(Endpoint& self) {
  self.aborted = true;
  self.seat().Ring();
}

}  // namespace
}  // namespace rankwatch::host

namespace host = rankwatch::host;

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (id == nullptr) return host::Fail(ncclInvalidArgument, "the result pointer is null");
  std::random_device random;
  std::string text;
  for (int i = 0; i < 4; ++i) text += std::to_string(random()) + ".";
  *id = host::IdFrom(text);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return host::Connect(host::NameOf(id), rank, size, comm, host::Store::kAtOnce);
}

// A communicator that is asked not to block does so anyway, and never answers ncclInProgress.
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t*) {
  return ncclCommInitRank(comm, size, id, rank);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int id_count,
                                      ncclUniqueId* ids, ncclConfig_t*) {
  if (id_count < 1 || ids == nullptr) return host::Fail(ncclInvalidArgument, "there is no id");
  return ncclCommInitRank(comm, size, ids[0], rank);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int size, const int*) {
  if (comms == nullptr || size < 1) return host::Fail(ncclInvalidArgument, "there is no rank");
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  ncclGroupStart();
  for (int rank = 0; rank < size; ++rank) ncclCommInitRank(&comms[rank], size, id, rank);
  return ncclGroupEnd();
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child, ncclConfig_t*) {
  if (comm == nullptr || child == nullptr) return host::Fail(ncclInvalidArgument, "null argument");
  host::Endpoint& parent = *comm->endpoint;
  const std::string name = host::NameOf(host::NextChildSeed(parent));
  ++parent.children;
  *child = nullptr;
  return host::Meet({name, parent.rank, parent.size, color, key},
                    [child](const auto& meeting) { return host::ConnectSplit(*meeting, child); });
}

ncclResult_t ncclCommShrink(ncclComm_t comm, int* excluded, int excluded_count, ncclComm_t* child,
                            ncclConfig_t*, int flags) {
  if (comm == nullptr || excluded == nullptr || excluded_count < 1) {
    return host::Fail(ncclInvalidArgument, "a shrink needs a communicator and ranks to exclude");
  }
  host::Endpoint& parent = *comm->endpoint;
  const std::span gone(excluded, excluded_count);
  if (std::ranges::count(gone, parent.rank) > 0) {
    return host::Fail(ncclInvalidArgument, "an excluded rank must not call ncclCommShrink");
  }
  if ((flags & NCCL_SHRINK_ABORT) != 0) host::Interrupt(parent);
  std::string series = parent.name + "/without";
  for (const int rank : std::set(gone.begin(), gone.end())) series += " " + std::to_string(rank);
  const std::string name = host::NameOf(series + "/" + std::to_string(parent.shrinks[series]++));
  const auto before = std::ranges::count_if(gone, [&](int rank) { return rank < parent.rank; });
  return host::Connect(name, parent.rank - before, parent.size - excluded_count, child,
                       host::Store::kWhenComplete);
}

ncclResult_t ncclCommGetUniqueId(ncclComm_t comm, ncclUniqueId* id) {
  if (comm == nullptr || id == nullptr) return host::Fail(ncclInvalidArgument, "null argument");
  *id = host::IdFrom(host::NextChildSeed(*comm->endpoint));
  return ncclSuccess;
}

ncclResult_t ncclCommGrow(ncclComm_t comm, int size, const ncclUniqueId* id, int rank,
                          ncclComm_t* grown, ncclConfig_t*) {
  if (comm == nullptr && id == nullptr) {
    return host::Fail(ncclInvalidArgument, "a new rank needs the id from ncclCommGetUniqueId");
  }
  if (comm == nullptr) return ncclCommInitRank(grown, size, *id, rank);
  const ncclUniqueId own_id = host::IdFrom(host::NextChildSeed(*comm->endpoint));
  ++comm->endpoint->children;
  return ncclCommInitRank(grown, size, own_id, comm->endpoint->rank);
}

ncclResult_t ncclCommRevoke(ncclComm_t comm, int) {
  if (comm != nullptr) host::Interrupt(*comm->endpoint);
  return ncclSuccess;
}

// Every call is complete when it returns, so there is nothing to flush.
ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm != nullptr && comm->endpoint != nullptr) host::Interrupt(*comm->endpoint);
  return ncclCommDestroy(comm);
}
