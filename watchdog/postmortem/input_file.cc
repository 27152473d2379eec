#include "watchdog/postmortem/input_file.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "absl/strings/str_cat.h"

namespace rankwatch {

absl::Status CheckExpansion(int64_t packed_bytes, int64_t bytes) {
  constexpr int64_t kMaxRatio = 500, kAlwaysAllowed = 64 << 20;
  if (bytes <= kAlwaysAllowed || bytes / kMaxRatio <= packed_bytes) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("it expands past the limit of ", kMaxRatio, " times its size"));
}

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  gzFile file = path == "-" ? gzdopen(dup(STDIN_FILENO), "rb") : gzopen(path.c_str(), "rbe");
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
  return InputFile(file);
}

size_t InputFile::operator()(char* buffer, size_t bytes) const {
  return status().ok() ? std::max(0, gzread(file_.get(), buffer, bytes)) : 0;
}

absl::Status InputFile::status() const {
  // A pipe has no offset. What comes through it is not kept, so it can take only time.
  const int64_t packed_bytes = gzoffset(file_.get());
  return packed_bytes < 0 ? absl::OkStatus() : CheckExpansion(packed_bytes, gztell(file_.get()));
}

void InputFile::ReadUpTo(size_t limit, std::string& content) const {
  constexpr size_t kChunkBytes = 256 << 10;
  for (size_t read = 1; read > 0 && content.size() < limit;) {
    const size_t had = content.size();
    content.resize(std::min(limit, had + kChunkBytes));
    read = (*this)(&content[had], content.size() - had);
    content.resize(had + read);
  }
}

}  // namespace rankwatch
