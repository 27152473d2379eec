#include "watchdog/postmortem/input_file.h"

#include <algorithm>
#include <cerrno>

namespace rankwatch {

absl::StatusOr<InputFile> InputFile::Open(const std::filesystem::path& path) {
  gzFile file = gzopen(path.c_str(), "rbe");
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
  return InputFile(file);
}

size_t InputFile::operator()(char* buffer, size_t bytes) const {
  return std::max(0, gzread(file_.get(), buffer, bytes));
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
