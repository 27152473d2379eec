// The runtime's functions for memory.

#include <cuda_runtime_api.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>
#include <vector>

#include "tests/simulated_gpu/capture.h"

namespace {

using rankwatch::simulated::Stream;

struct Block {
  size_t bytes = 0;
  cudaMemoryType type = cudaMemoryTypeUnregistered;
  int device = cudaInvalidDeviceId;
};

std::mutex mutex;
auto& blocks = *new std::map<const char*, Block>;

cudaError_t Allocate(void** made, size_t bytes, cudaMemoryType type) {
  if (const cudaError_t error = rankwatch::simulated::CheckUnsafeCall()) return error;
  *made = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (*made == MAP_FAILED) return cudaErrorMemoryAllocation;
  const std::lock_guard lock(mutex);
  blocks[static_cast<char*>(*made)] = {bytes, type, rankwatch::simulated::CurrentDevice()};
  return cudaSuccess;
}

Block BlockOf(const void* pointer) {
  const std::lock_guard lock(mutex);
  const auto after = blocks.upper_bound(static_cast<const char*>(pointer));
  if (after == blocks.begin()) return {};
  const auto& [start, block] = *std::prev(after);
  return pointer <= start + block.bytes ? block : Block();
}

bool Pageable(const void* pointer) { return BlockOf(pointer).type == cudaMemoryTypeUnregistered; }

}  // namespace

cudaError_t cudaMalloc(void** made, size_t bytes) {
  return Allocate(made, bytes, cudaMemoryTypeDevice);
}
cudaError_t cudaMallocHost(void** made, size_t bytes) {
  return Allocate(made, bytes, cudaMemoryTypeHost);
}
cudaError_t cudaHostAlloc(void** made, size_t bytes, unsigned) {
  return cudaMallocHost(made, bytes);
}

// The memory is kept, but the wait for the device is CUDA's.
cudaError_t cudaFree(void* memory) {
  return memory == nullptr ? cudaSuccess : cudaDeviceSynchronize();
}
cudaError_t cudaFreeHost(void*) { return cudaSuccess; }

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = *total = size_t{8} << 30;
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* pointer) {
  *attributes = {.type = BlockOf(pointer).type, .device = BlockOf(pointer).device};
  return cudaSuccess;
}

// As in CUDA, a copy from pageable memory is staged, and one to pageable memory blocks.
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  if (Pageable(from)) {
    const auto* start = static_cast<const char*>(from);
    Stream::Of(stream).Submit(
        [=, staged = std::vector(start, start + bytes)] { std::memcpy(to, staged.data(), bytes); });
    return cudaSuccess;
  }
  Stream::Of(stream).Submit([=] { std::memmove(to, from, bytes); });
  return Pageable(to) ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, bytes, kind, nullptr);
  return cudaStreamSynchronize(nullptr);
}

cudaError_t cudaMemsetAsync(void* to, int value, size_t bytes, cudaStream_t stream) {
  Stream::Of(stream).Submit([=] { std::memset(to, value, bytes); });
  return cudaSuccess;
}

cudaError_t cudaMemset(void* to, int value, size_t bytes) {
  return cudaMemsetAsync(to, value, bytes, nullptr);
}
