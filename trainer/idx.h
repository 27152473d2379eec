#ifndef TRAINER_IDX_H_
#define TRAINER_IDX_H_

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"

namespace rankwatch::trainer {

struct IdxArray {
  std::vector<uint32_t> shape;  // No extent is zero.
  std::vector<uint8_t> bytes;
};

// Reads an IDX file of unsigned bytes, plain or gzipped, of at most 1 GiB.
absl::StatusOr<IdxArray> ReadIdx(const std::filesystem::path& path, int dimensions);

}  // namespace rankwatch::trainer

#endif  // TRAINER_IDX_H_
