#ifndef TRAINER_CPU_BACKEND_H_
#define TRAINER_CPU_BACKEND_H_

#include <cuda_runtime_api.h>

#include <Eigen/Core>
#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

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
  [[gnu::always_inline]] void Map(int rows, int columns, Kernel kernel) {
    for (int row = 0; row < rows; ++row) {
#pragma GCC ivdep
      for (int column = 0; column < columns; ++column) kernel(row, column);
    }
  }

  // product[m, n] = a[m, k] b[k, n], all row-major. At most one factor is stored transposed.
  template <typename T>
  void Multiply(int m, int n, int k, const T* a, bool transpose_a, const T* b, bool transpose_b,
                T* product) {
    using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    using Input = Eigen::Map<const Matrix>;
    Eigen::Map<Matrix> result(product, m, n);
    if (transpose_a) {
      result.noalias() = Input(a, k, m).transpose() * Input(b, k, n);
    } else if (transpose_b) {
      result.noalias() = Input(a, m, k) * Input(b, n, k).transpose();
    } else {
      result.noalias() = Input(a, m, k) * Input(b, k, n);
    }
  }

  // The host transport returns only when a call is complete, so there is nothing to order.
  void CommunicateAfterCompute() {}
  void ComputeAfterCommunication() {}
  cudaStream_t communication_stream() const { return nullptr; }

  std::string error() const { return ""; }

 private:
  std::vector<std::vector<std::byte>> blocks_;
};

}  // namespace rankwatch::trainer

#endif  // TRAINER_CPU_BACKEND_H_
