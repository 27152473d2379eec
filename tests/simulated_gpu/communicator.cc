// NCCL's functions that make, ask about and end communicators.

#include "tests/simulated_gpu/communicator.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <thread>
#include <utility>

namespace rankwatch::simulated {
namespace {

ncclComm_t Make(const ncclConfig_t* config, bool blocking) {
  const char* variable = std::getenv("NCCL_COMM_BLOCKING");
  if (config != nullptr && config->blocking != NCCL_CONFIG_UNDEF_INT)
    blocking = config->blocking != 0;
  if (variable != nullptr) blocking = std::strcmp(variable, "0") != 0;
  return reinterpret_cast<ncclComm_t>(new Communicator{.blocking = blocking});
}

// A split that makes nothing is a barrier, and uses nothing that a stream may be using.
ncclResult_t Barrier(ncclComm_t comm) {
  ncclComm_t none = nullptr;
  return HOST(ncclCommSplit)(Communicator::Of(comm).host, NCCL_SPLIT_NOCOLOR, 0, &none, nullptr);
}

ncclResult_t Flush(Communicator& communicator) {
  for (int left = 0; (left = communicator.unfinished) > 0;) communicator.unfinished.wait(left);
  return ncclSuccess;
}

}  // namespace

void* HostFunction(const char* name) {
  static void* const library = [] {
    Dl_info self = {};
    dladdr(reinterpret_cast<void*>(&HostFunction), &self);
    const auto path =
        std::filesystem::canonical(self.dli_fname).replace_filename("libnccl_host.so");
    return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND);
  }();
  if (library == nullptr) std::abort();
  return dlsym(library, name);
}

ncclResult_t Communicator::Run(std::function<ncclResult_t()> job) {
  if (blocking) return job();
  // The program must wait for the last job before it asks for another.
  if (state.exchange(ncclInProgress) == ncclInProgress) return ncclInvalidArgument;
  std::thread([this, job = std::move(job)] {
    CurrentDevice() = device;
    state = job();
  }).detach();
  return ncclInProgress;
}

}  // namespace rankwatch::simulated

namespace simulated = rankwatch::simulated;
using simulated::Communicator;

ncclResult_t ncclGetVersion(int* version) { return HOST(ncclGetVersion)(version); }
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { return HOST(ncclGetUniqueId)(id); }
const char* ncclGetErrorString(ncclResult_t result) { return HOST(ncclGetErrorString)(result); }
const char* ncclGetLastError(ncclComm_t) { return ""; }

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  *comm = simulated::Make(config, /*blocking=*/true);
  Communicator& made = Communicator::Of(*comm);
  return made.Run([=, &made] {
    ncclComm_t host = nullptr;
    const ncclResult_t result = HOST(ncclCommInitRank)(&host, size, id, rank);
    made.host = host;
    return result;
  });
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return ncclCommInitRankConfig(comm, size, id, rank, nullptr);
}

// The child's handle is stored only when it is complete.
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* child,
                           ncclConfig_t* config) {
  Communicator& parent = Communicator::Of(comm);
  ncclComm_t made = simulated::Make(config, parent.blocking);
  *child = nullptr;
  return parent.Run([=, &parent] {
    ncclComm_t host = nullptr;
    const ncclResult_t result = HOST(ncclCommSplit)(parent.host, color, key, &host, nullptr);
    Communicator::Of(made).host = host;
    if (host != nullptr) std::atomic_ref(*child).store(made);
    return result;
  });
}

ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buffer, size_t, ncclWindow_t* window,
                                    int) {
  *window = static_cast<ncclWindow_t>(buffer);
  return simulated::Barrier(comm);
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return HOST(ncclCommCount)(Communicator::Of(comm).host, count);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return HOST(ncclCommUserRank)(Communicator::Of(comm).host, rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  *device = Communicator::Of(comm).device;
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  *error = Communicator::Of(comm).state;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return Communicator::Of(comm).Run([comm] { return simulated::Flush(Communicator::Of(comm)); });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) { return simulated::Flush(Communicator::Of(comm)); }

// The call that is running ends, and so do those that are queued.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  Communicator::Of(comm).aborted = true;
  return HOST(ncclCommRevoke)(Communicator::Of(comm).host, 0);
}
