#ifndef TRAINER_DIGITS_H_
#define TRAINER_DIGITS_H_

#include <cstdint>
#include <filesystem>
#include <vector>

#include "absl/status/statusor.h"

namespace rankwatch::trainer {

// Handwritten digits of one size, with 0 for paper and 255 for ink.
struct Digits {
  int height = 0;
  int width = 0;
  std::vector<uint8_t> pixels;  // [digit, height, width]
  std::vector<uint8_t> labels;

  size_t size() const { return labels.size(); }
};

struct DataSet {
  Digits training;
  Digits held_out;
};

// The UCI optical digits, which the program carries. The last fifth is held out.
DataSet BuiltInDigits();

// Reads MNIST-format IDX files, plain or gzipped. `path` is a file of images, with its labels
// beside it, or a folder with such files. A folder's t10k or test files are held out, and otherwise
// the last fifth is.
absl::StatusOr<DataSet> ReadDigits(const std::filesystem::path& path);

}  // namespace rankwatch::trainer

#endif  // TRAINER_DIGITS_H_
