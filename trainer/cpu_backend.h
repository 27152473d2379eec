#ifndef TRAINER_CPU_BACKEND_H_
#define TRAINER_CPU_BACKEND_H_

#include <cuda_runtime_api.h>

#include <algorithm>
#include <cstddef>
#include <string>
#include <type_traits>
#include <vector>

#include "trainer/multiply.h"

namespace rankwatch::trainer {

// Runs a Detector on the calling thread.
class CpuBackend {
 public:
  // Zeroed, and freed with the backend.
  void* Allocate(size_t bytes) { return blocks_.emplace_back(bytes).data(); }

  template <typename T>
  void Upload(const std::vector<T>& values, T* to) {
    std::ranges::copy(values, to);
  }
  template <typename T>
  std::vector<T> Download(const T* from, size_t count) {
    return {from, from + count};
  }

  template <typename Kernel>
  void Map(int rows, int columns, Kernel kernel) {
    avx2_ ? LoopWithAvx2(rows, columns, kernel) : Loop(rows, columns, kernel);
  }

  // As MatrixProduct describes.
  template <typename T>
  void Multiply(int m, int n, int k, const T* a, bool transpose_a, const T* b, bool transpose_b,
                T* result) {
    const MatrixProduct<T> product = {m, n, k, a, transpose_a, b, transpose_b, result};
    if constexpr (std::is_same_v<T, float>) {
      if (avx2_) return MultiplyWithAvx2(product);
    }
    MultiplyWithEigen(product);
  }

  // The host transport returns only when a call is complete, so there is nothing to order.
  void CommunicateAfterCompute() {}
  void ComputeAfterCommunication() {}
  cudaStream_t communication_stream() const { return nullptr; }

  std::string error() const { return ""; }

 private:
  template <typename Kernel>
  [[gnu::always_inline]] static void Loop(int rows, int columns, Kernel kernel) {
    // The compiler makes much better code of a short row whose length it knows.
    if constexpr (requires { Kernel::kColumns; }) columns = Kernel::kColumns;
    for (int row = 0; row < rows; ++row) {
#pragma GCC ivdep
      for (int column = 0; column < columns; ++column) kernel(row, column);
    }
  }
  template <typename Kernel>
  [[gnu::target("avx2,fma")]] static void LoopWithAvx2(int rows, int columns, Kernel kernel) {
    Loop(rows, columns, kernel);
  }

  const bool avx2_ = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  std::vector<std::vector<std::byte>> blocks_;
};

}  // namespace rankwatch::trainer

#endif  // TRAINER_CPU_BACKEND_H_
