// The checks that only read files and variables, and so cannot disturb a running job.

#ifndef WATCHDOG_DOCTOR_FILE_CHECKS_H_
#define WATCHDOG_DOCTOR_FILE_CHECKS_H_

#include "watchdog/doctor/checklist.h"
#include "watchdog/doctor/machine.h"

namespace rankwatch::doctor {

void CheckIommu(const Machine& machine, Checks& checks);
void CheckAcs(const Machine& machine, Checks& checks);
void CheckSharedMemory(const Machine& machine, Checks& checks);
void CheckNetwork(const Machine& machine, Checks& checks);
// Adds nothing on a machine that does not use RDMA.
void CheckLockedMemory(const Machine& machine, Checks& checks);
void CheckSettings(const Machine& machine, Checks& checks);
void CheckTracing(const Machine& machine, Checks& checks);

// The addresses of NVIDIA's GPUs on the PCI bus, whatever the driver makes of them.
std::vector<std::string> PciGpus(const Machine& machine);

// Those that look for what can hang a job.
inline Checks CheckForHangs(const Machine& machine) {
  Checks checks;
  for (const auto check :
       {CheckIommu, CheckAcs, CheckSharedMemory, CheckNetwork, CheckLockedMemory, CheckSettings}) {
    check(machine, checks);
  }
  return checks;
}

}  // namespace rankwatch::doctor

#endif  // WATCHDOG_DOCTOR_FILE_CHECKS_H_
