// Usage: kernel_check cpu|cuda
// Compares each kernel on that device with the CPU in double precision.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <string_view>

#include "trainer/cpu_backend.h"
#include "trainer/kernel_trials.h"

namespace {

// Of the largest value. A float has seven digits, and the longest sum has a thousand terms.
constexpr double kTolerance = 1e-5;

double WorstError(const std::vector<double>& got, const std::vector<double>& wanted) {
  double worst = 0, largest = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    worst = std::isfinite(got.at(i)) ? std::max(worst, std::abs(got[i] - wanted[i])) : INFINITY;
    largest = std::max(largest, std::abs(wanted[i]));
  }
  return worst / largest;
}

}  // namespace

int main(int argc, char** argv) {
  namespace trainer = rankwatch::trainer;
  const trainer::TrialResults got = argc == 2 && std::string_view(argv[1]) == "cpu"
                                        ? trainer::KernelTrials<trainer::CpuBackend, float>().Run()
                                        : trainer::RunTrialsOnGpu();
  if (!got.error.empty()) {
    std::printf("CUDA: %s\n", got.error.c_str());
    return 1;
  }
  int status = 0;
  std::printf("largest relative errors:");
  const trainer::TrialResults wanted = trainer::KernelTrials<trainer::CpuBackend, double>().Run();
  for (const auto& [kernel, values] : wanted.by_kernel) {
    const double error = WorstError(got.by_kernel.at(kernel), values);
    std::printf(" %s %.0e%s", kernel.c_str(), error, error <= kTolerance ? "" : " (too large)");
    if (!(error <= kTolerance)) status = 1;
  }
  std::printf("\n");
  return status;
}
