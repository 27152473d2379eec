#ifndef WATCHDOG_POSTMORTEM_INPUT_FILE_H_
#define WATCHDOG_POSTMORTEM_INPUT_FILE_H_

#include <zlib.h>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace rankwatch {

// A file that is read from its start, through gzip if it is compressed. Copies share the position.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::filesystem::path& path);

  // Returns fewer bytes at the end, and where the compression is damaged.
  size_t operator()(char* buffer, size_t bytes) const;

  // Appends until `content` has `limit` bytes, or the file ends.
  void ReadUpTo(size_t limit, std::string& content) const;

 private:
  explicit InputFile(gzFile file) : file_(file, gzclose) {}

  std::shared_ptr<gzFile_s> file_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_INPUT_FILE_H_
