#ifndef WATCHDOG_POSTMORTEM_INPUT_FILE_H_
#define WATCHDOG_POSTMORTEM_INPUT_FILE_H_

#include <zlib.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace rankwatch {

// Real logs and dumps shrink far less. Only what has grown past some tens of megabytes is refused.
absl::Status CheckExpansion(int64_t packed_bytes, int64_t bytes);

// A file that is read from its start, through gzip if it is compressed. Copies share the position.
class InputFile {
 public:
  // The path "-" is standard input.
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  // Returns fewer bytes at the end, where the compression is damaged, and once `status` is not OK.
  size_t operator()(char* buffer, size_t bytes) const;

  // Appends until `content` has `limit` bytes, or the file ends.
  void ReadUpTo(size_t limit, std::string& content) const;

  // Whether it has expanded by no more than the limit.
  absl::Status status() const;

 private:
  explicit InputFile(gzFile file) : file_(file, gzclose) {}

  std::shared_ptr<gzFile_s> file_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_INPUT_FILE_H_
