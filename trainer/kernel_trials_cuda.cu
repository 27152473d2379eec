#include "trainer/cuda_backend.h"
#include "trainer/kernel_trials.h"

namespace rankwatch::trainer {

TrialResults RunTrialsOnGpu() { return KernelTrials<CudaBackend, float>().Run(); }

}  // namespace rankwatch::trainer
