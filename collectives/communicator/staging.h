#ifndef RANKWATCH_STAGING_H_
#define RANKWATCH_STAGING_H_

#include <nccl.h>

#include <cstddef>
#include <span>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace rankwatch {

// Carries a few host values to memory that NCCL can use, and back.
class Staging {
 public:
  virtual ~Staging() = default;

  // Returns a buffer that has the bytes by the time that later work on `stream` runs.
  virtual absl::StatusOr<void*> Upload(std::span<std::byte> bytes, cudaStream_t stream) = 0;

  // Waits for `stream`, and copies the last uploaded buffer back.
  virtual absl::Status Download(std::span<std::byte> bytes, cudaStream_t stream) = 0;
};

// For rankwatch's host transport, which works on the values where they are.
class HostStaging final : public Staging {
 public:
  absl::StatusOr<void*> Upload(std::span<std::byte> bytes, cudaStream_t) override {
    return static_cast<void*>(bytes.data());
  }
  absl::Status Download(std::span<std::byte>, cudaStream_t) override { return absl::OkStatus(); }
};

}  // namespace rankwatch

#endif  // RANKWATCH_STAGING_H_
