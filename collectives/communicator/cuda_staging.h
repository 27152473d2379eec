#ifndef RANKWATCH_CUDA_STAGING_H_
#define RANKWATCH_CUDA_STAGING_H_

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>

#include "rankwatch/staging.h"

namespace rankwatch {

// For NCCL on a GPU, which must be the thread's current device. Using it needs the CUDA runtime.
class CudaStaging final : public Staging {
 public:
  CudaStaging() = default;
  CudaStaging(const CudaStaging&) = delete;
  CudaStaging& operator=(const CudaStaging&) = delete;
  ~CudaStaging() override { cudaFree(buffer_); }

  absl::StatusOr<void*> Upload(std::span<std::byte> bytes, cudaStream_t stream) override {
    cudaError_t error = cudaSuccess;
    if (bytes.size() > capacity_) {
      // In stream order, since cudaFree would wait for every kernel, NCCL's included.
      if (buffer_ != nullptr) cudaFreeAsync(buffer_, stream);
      error = cudaMallocAsync(&buffer_, 2 * bytes.size(), stream);
      capacity_ = error == cudaSuccess ? 2 * bytes.size() : 0;
      if (error != cudaSuccess) buffer_ = nullptr;
    }
    if (error == cudaSuccess) {
      error = cudaMemcpyAsync(buffer_, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream);
    }
    if (error != cudaSuccess) return absl::InternalError(cudaGetErrorString(error));
    return buffer_;
  }

  absl::Status Download(std::span<std::byte> bytes, cudaStream_t stream) override {
    cudaError_t error =
        cudaMemcpyAsync(bytes.data(), buffer_, bytes.size(), cudaMemcpyDeviceToHost, stream);
    if (error == cudaSuccess) error = cudaStreamSynchronize(stream);
    return error == cudaSuccess ? absl::OkStatus() : absl::InternalError(cudaGetErrorString(error));
  }

 private:
  void* buffer_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace rankwatch

#endif  // RANKWATCH_CUDA_STAGING_H_
