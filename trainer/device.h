// The host transport and NCCL share a library name, so no process can have both. The trainer is
// therefore two programs: rankwatch-train, with cpu_device.cc, hands over to rankwatch-train-cuda,
// with cuda_device.cc, when a GPU is to be used.

#ifndef TRAINER_DEVICE_H_
#define TRAINER_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "rankwatch/staging.h"
#include "trainer/model.h"
#include "trainer/options.h"

namespace rankwatch::trainer {

// Returns only if this is the right program for `--device`, or if the right one cannot run.
absl::Status ChooseProgram(const Options& options, int local_ranks, bool one_machine, char** argv);

struct Device {
  std::unique_ptr<Model> model;
  std::unique_ptr<Staging> staging;
  const char* name;
};

absl::StatusOr<Device> OpenDevice(int local_rank, int batch);

// Given as the only argument, makes rankwatch-train-cuda exit with the number of GPUs, up to 100.
inline constexpr char kCountGpus[] = "--exit-with-gpu-count";
int CountGpus();

}  // namespace rankwatch::trainer

#endif  // TRAINER_DEVICE_H_
