// Does the doctor's work on the GPUs, in a process that may be killed. It needs only the driver.
//
//   rankwatch-probe NCCL        says what the driver and that NCCL library have
//   rankwatch-probe NCCL A B    runs one all-reduce between two GPUs, with a process for each
//
// Each thing that it learns is a line: "rankwatch-probe NAME VALUE".

#include <cuda.h>
#include <dlfcn.h>
#include <nccl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

// From NVML, whose header is not among the build's.
struct NvmlMemory {
  uint64_t total, free, used;
};
int nvmlInit_v2();
int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** device);
int nvmlDeviceGetMemoryInfo(void* device, NvmlMemory* memory);

// The headers rename functions to their current versions, so the name is expanded first.
#define QUOTE(name) #name
#define FIND(library, name) reinterpret_cast<decltype(&(name))>(Symbol(library, QUOTE(name)))
#define CUDA(name, ...) RequireCuda(#name, FIND(driver, name)(__VA_ARGS__))
#define NCCL(name, ...) RequireNccl(#name, FIND(nccl, name)(__VA_ARGS__))

namespace {

// Enough for the protocol that carries gradients.
constexpr size_t kElements = size_t{1} << 20, kBytes = kElements * sizeof(float);

void *driver, *nccl;

void Tell(const char* name, const std::string& value) {
  std::printf("\nrankwatch-probe %s %s\n", name, value.c_str());
  std::fflush(stdout);
}

[[noreturn]] void Fail(const std::string& reason) {
  Tell("error", reason);
  _exit(1);
}

void* Symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) Fail(dlerror());
  return symbol;
}

void RequireCuda(const std::string& call, CUresult result) {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  FIND(driver, cuGetErrorName)(result, &name);
  Fail(call + " gave " + (name != nullptr ? name : std::to_string(result)));
}

void RequireNccl(const std::string& call, ncclResult_t result) {
  if (result != ncclSuccess) Fail(call + " gave: " + FIND(nccl, ncclGetErrorString)(result));
}

// Asks NVML, since CUDA would take hundreds of megabytes of a running job's GPU to answer.
bool InUse(CUdevice device) {
  static void* const nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (nvml == nullptr) return false;
  char address[32] = "";
  CUDA(cuDeviceGetPCIBusId, address, sizeof address, device);
  void* handle = nullptr;
  NvmlMemory memory = {};
  return FIND(nvml, nvmlInit_v2)() == 0 &&
         FIND(nvml, nvmlDeviceGetHandleByPciBusId_v2)(address, &handle) == 0 &&
         FIND(nvml, nvmlDeviceGetMemoryInfo)(handle, &memory) == 0 &&
         memory.used > memory.total / 10;
}

void Survey() {
  int version = 0, count = 0;
  if (nccl != nullptr) {
    NCCL(ncclGetVersion, &version);
    Tell("nccl", std::to_string(version));
  }
  if (driver == nullptr) return;
  CUDA(cuDriverGetVersion, &version);
  Tell("cuda", std::to_string(version));
  const CUresult started = FIND(driver, cuInit)(0);
  if (started == CUDA_ERROR_NO_DEVICE) return;
  RequireCuda("cuInit", started);
  CUDA(cuDeviceGetCount, &count);
  for (CUdevice device = 0; device < count; ++device) {
    char name[128] = "";
    CUDA(cuDeviceGetName, name, sizeof name, device);
    Tell("gpu", name);
    if (InUse(device)) Tell("in-use", std::to_string(device));
    for (CUdevice peer = 0; peer < device; ++peer) {
      int reaches = 0;
      CUDA(cuDeviceCanAccessPeer, &reaches, device, peer);
      if (reaches == 0) Tell("no-peer", std::to_string(peer) + "-" + std::to_string(device));
    }
  }
}

void AllReduce(int rank, CUdevice device, int id_pipe) {
  CUcontext context = nullptr;
  CUDA(cuInit, 0);
  CUDA(cuDevicePrimaryCtxRetain, &context, device);
  CUDA(cuCtxSetCurrent, context);
  ncclUniqueId id = {};
  if (rank == 0) NCCL(ncclGetUniqueId, &id);
  const ssize_t passed = rank == 0 ? write(id_pipe, &id, sizeof id) : read(id_pipe, &id, sizeof id);
  if (passed != sizeof id) Fail("the other process has ended");
  ncclComm_t communicator = nullptr;
  NCCL(ncclCommInitRank, &communicator, 2, id, rank);

  std::vector<float> values(kElements, static_cast<float>(rank + 1));
  CUdeviceptr memory = 0;
  CUDA(cuMemAlloc, &memory, kBytes);
  CUDA(cuMemcpyHtoD, memory, values.data(), kBytes);
  void* const buffer = reinterpret_cast<void*>(memory);  // NOLINT(performance-no-int-to-ptr)
  NCCL(ncclAllReduce, buffer, buffer, kElements, ncclFloat, ncclSum, communicator, nullptr);
  CUDA(cuMemcpyDtoH, values.data(), memory, kBytes);
  if (std::ranges::count(values, 3.0F) != kElements) Fail("the sum was wrong");
  // This also removes NCCL's files in /dev/shm.
  NCCL(ncclCommDestroy, communicator);
  Tell("summed", std::to_string(rank));
}

// Neither rank outlives the other's failure, which would look like a hang.
void Pair(char** devices) {
  int ends[2];
  if (driver == nullptr || nccl == nullptr || pipe(ends) != 0) Fail("it could not start");
  for (int rank = 0; rank < 2; ++rank) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    AllReduce(rank, static_cast<int>(std::strtol(devices[rank], nullptr, 10)), ends[1 - rank]);
    _exit(0);
  }
  for (int status = 0; wait(&status) > 0;) {
    if (WIFSIGNALED(status)) Fail("a process died of signal " + std::to_string(WTERMSIG(status)));
    if (status != 0) return;
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 && argc != 4) {
    std::fputs("`rankwatch doctor` runs this program.\n", stderr);
    return 2;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  driver = dlopen("libcuda.so.1", RTLD_NOW);
  nccl = dlopen(argv[1], RTLD_NOW);
  argc == 2 ? Survey() : Pair(argv + 2);
  return 0;
}
