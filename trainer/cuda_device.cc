#include <cuda_runtime_api.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "rankwatch/cuda_staging.h"
#include "trainer/cuda_model.h"
#include "trainer/device.h"

namespace rankwatch::trainer {

int CountGpus() {
  int gpus = 0;
  return cudaGetDeviceCount(&gpus) == cudaSuccess ? std::min(gpus, 100) : 0;
}

absl::Status ChooseProgram(const Options&, int, bool, char**) { return absl::OkStatus(); }

absl::StatusOr<Device> OpenDevice(int local_rank, int batch) {
  // A scheduler may show each rank only its own GPU.
  const cudaError_t error = cudaSetDevice(local_rank % std::max(CountGpus(), 1));
  if (error != cudaSuccess) {
    return absl::UnavailableError(absl::StrCat("cannot use a GPU: ", cudaGetErrorString(error),
                                               "; run `rankwatch doctor`, or try --device=cpu"));
  }
  return Device{MakeCudaModel(batch), std::make_unique<CudaStaging>(), "cuda"};
}

}  // namespace rankwatch::trainer
