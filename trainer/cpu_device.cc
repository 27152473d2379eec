#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>

#include "trainer/cpu_backend.h"
#include "trainer/detector.h"
#include "trainer/device.h"

namespace rankwatch::trainer {
namespace {

std::string CudaProgram() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() /
         "lib/rankwatch/rankwatch-train-cuda";
}

}  // namespace

// Asked of another process, because CUDA cannot be used after a fork once it has been started.
int CountGpus() {
  if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) return 0;
  std::string program = CudaProgram(), flag = kCountGpus;
  char* argv[] = {program.data(), flag.data(), nullptr};
  pid_t pid = 0;
  int status = 0;
  // A machine without CUDA 13's libraries trains on the CPU, and needs no word from the loader.
  posix_spawn_file_actions_t quiet;
  posix_spawn_file_actions_init(&quiet);
  posix_spawn_file_actions_addopen(&quiet, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  const bool ran = posix_spawn(&pid, argv[0], &quiet, nullptr, argv, environ) == 0 &&
                   waitpid(pid, &status, 0) == pid && WIFEXITED(status);
  posix_spawn_file_actions_destroy(&quiet);
  return ran && WEXITSTATUS(status) <= 100 ? WEXITSTATUS(status) : 0;
}

absl::Status ChooseProgram(const Options& options, int local_ranks, bool one_machine, char** argv) {
  const int gpus = options.device == "cpu" ? 0 : CountGpus();
  if (options.device != "cuda" && gpus < (one_machine ? local_ranks : 1)) {
    return one_machine
               ? absl::OkStatus()
               : absl::InvalidArgumentError(
                     "ranks on several machines need GPUs; use one machine, or --device=cuda");
  }
  if (gpus == 0) {
    return absl::UnavailableError(
        "--device=cuda needs a GPU, a driver for CUDA 13, cuBLAS and NCCL; try --device=cpu");
  }
  execv(CudaProgram().c_str(), argv);
  return absl::ErrnoToStatus(errno, "cannot run " + CudaProgram());
}

absl::StatusOr<Device> OpenDevice(int, int batch) {
  return Device{std::make_unique<Detector<CpuBackend, float>>(batch),
                std::make_unique<HostStaging>(), "cpu"};
}

}  // namespace rankwatch::trainer
