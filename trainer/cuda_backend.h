#ifndef TRAINER_CUDA_BACKEND_H_
#define TRAINER_CUDA_BACKEND_H_

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <string>
#include <vector>

namespace rankwatch::trainer {

inline constexpr int kThreadsPerBlock = 256;

// Neighbouring threads take neighbouring columns, which are neighbours in memory.
template <typename Kernel>
__global__ void MapElements(int elements, int columns, Kernel kernel) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < elements) kernel(i / columns, i % columns);
}

// Runs a Detector on one stream, and keeps another for NCCL. CpuBackend documents the functions.
class CudaBackend {
 public:
  CudaBackend() {
    int lowest = 0, highest = 0;
    Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    Check(cudaStreamCreateWithFlags(&compute_, cudaStreamNonBlocking));
    // Peers wait for this rank's NCCL kernels, so they go ahead of its backward pass.
    Check(cudaStreamCreateWithPriority(&communication_, cudaStreamNonBlocking, highest));
    Check(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
    Check(cublasCreate(&blas_));
    Check(cublasSetStream(blas_, compute_));
  }
  CudaBackend(const CudaBackend&) = delete;
  CudaBackend& operator=(const CudaBackend&) = delete;
  ~CudaBackend() {
    for (void* block : blocks_) cudaFree(block);
    cublasDestroy(blas_);
    cudaEventDestroy(event_);
    cudaStreamDestroy(communication_);
    cudaStreamDestroy(compute_);
  }

  void* Allocate(size_t bytes) {
    void*& block = blocks_.emplace_back();
    Check(cudaMalloc(&block, bytes));
    Check(cudaMemsetAsync(block, 0, bytes, compute_));
    return block;
  }

  // CUDA has taken a copy of pageable memory by the time that this returns.
  template <typename T>
  void Upload(const std::vector<T>& values, T* to) {
    Check(cudaMemcpyAsync(to, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice,
                          compute_));
  }

  template <typename T>
  std::vector<T> Download(const T* from, size_t count) {
    std::vector<T> values(count);
    Check(
        cudaMemcpyAsync(values.data(), from, count * sizeof(T), cudaMemcpyDeviceToHost, compute_));
    Check(cudaStreamSynchronize(compute_));
    return values;
  }

  template <typename Kernel>
  void Map(int rows, int columns, Kernel kernel) {
    const int elements = rows * columns;
    const int blocks = (elements + kThreadsPerBlock - 1) / kThreadsPerBlock;
    MapElements<<<blocks, kThreadsPerBlock, 0, compute_>>>(elements, columns, kernel);
    Check(cudaGetLastError());
  }

  // cuBLAS is column-major, so it sees each matrix transposed, and computes product' = b' a'.
  void Multiply(int m, int n, int k, const float* a, bool transpose_a, const float* b,
                bool transpose_b, float* product) {
    const float one = 1, zero = 0;
    Check(cublasSgemm(blas_, transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N,
                      transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N, n, m, k, &one, b,
                      transpose_b ? k : n, a, transpose_a ? m : k, &zero, product, n));
  }

  void CommunicateAfterCompute() { Order(compute_, communication_); }
  void ComputeAfterCommunication() { Order(communication_, compute_); }
  cudaStream_t communication_stream() const { return communication_; }

  std::string error() const { return error_; }

 private:
  // A wait is for the event as last recorded, so one event serves every ordering.
  void Order(cudaStream_t first, cudaStream_t then) {
    Check(cudaEventRecord(event_, first));
    Check(cudaStreamWaitEvent(then, event_));
  }

  void Check(cudaError_t result) {
    if (result != cudaSuccess && error_.empty()) error_ = cudaGetErrorString(result);
  }
  void Check(cublasStatus_t result) {
    if (result != CUBLAS_STATUS_SUCCESS && error_.empty()) error_ = cublasGetStatusString(result);
  }

  cudaStream_t compute_ = nullptr;
  cudaStream_t communication_ = nullptr;
  cudaEvent_t event_ = nullptr;
  cublasHandle_t blas_ = nullptr;
  std::vector<void*> blocks_;
  std::string error_;
};

}  // namespace rankwatch::trainer

#endif  // TRAINER_CUDA_BACKEND_H_
