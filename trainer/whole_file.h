#ifndef TRAINER_WHOLE_FILE_H_
#define TRAINER_WHOLE_FILE_H_

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace rankwatch::trainer {

// Replaces the file at once, so that no reader and no kill finds it half written. What is not a
// plain file, such as /dev/stdout, is written in place.
inline absl::Status WriteWholeFile(const std::filesystem::path& path, std::string_view content) {
  std::error_code error;
  const std::filesystem::file_status old = std::filesystem::symlink_status(path, error);
  const bool in_place = std::filesystem::exists(old) && !std::filesystem::is_regular_file(old);
  const std::string written = path.string() + (in_place ? "" : ".partial");
  std::ofstream file(written, std::ios::binary);
  file << content;
  file.close();
  if (file && (in_place || rename(written.c_str(), path.c_str()) == 0)) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write " + path.string());
}

// Finds out before a long run whether its result can be kept. An empty path passes.
inline absl::Status CheckWritable(const std::filesystem::path& path) {
  if (path.empty()) return absl::OkStatus();
  std::error_code error;
  const auto target =
      std::filesystem::exists(path, error) ? path : absolute(path).parent_path() / "";
  errno = EISDIR;
  return !std::filesystem::is_directory(path, error) && access(target.c_str(), W_OK) == 0
             ? absl::OkStatus()
             : absl::ErrnoToStatus(errno, "cannot write " + path.string());
}

}  // namespace rankwatch::trainer

#endif  // TRAINER_WHOLE_FILE_H_
