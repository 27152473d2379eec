// The checks that need the driver, NCCL or PyTorch.

#ifndef WATCHDOG_DOCTOR_GPU_CHECKS_H_
#define WATCHDOG_DOCTOR_GPU_CHECKS_H_

#include "watchdog/doctor/checklist.h"
#include "watchdog/doctor/machine.h"
#include "watchdog/doctor/survey.h"

namespace rankwatch::doctor {

// Of the driver, PyTorch, CUDA and NCCL, and whether they fit each other.
void CheckVersions(const Machine& machine, const Survey& survey, const Tools& tools,
                   Checks& checks);

// Which are visible, and which can reach each other's memory.
void CheckGpus(const Machine& machine, const Survey& survey, Checks& checks);

// Runs an all-reduce between each pair of GPUs that no job is using.
void CheckPairs(const Survey& survey, const Tools& tools, Checks& checks);

}  // namespace rankwatch::doctor

#endif  // WATCHDOG_DOCTOR_GPU_CHECKS_H_
