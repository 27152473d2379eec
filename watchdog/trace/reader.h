#ifndef WATCHDOG_TRACE_READER_H_
#define WATCHDOG_TRACE_READER_H_

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <optional>

#include "absl/status/statusor.h"
#include "proto/coordinator.pb.h"

namespace rankwatch::trace {

// Reads a trace one message at a time, going on past damage.
class Reader {
 public:
  static absl::StatusOr<Reader> Open(const std::filesystem::path& path);

  std::optional<proto::AgentMessage> Next();

  // Bytes that have been passed over so far. A cut-off last frame is not counted.
  size_t damaged_bytes() const { return damaged_bytes_; }

 private:
  Reader(std::ifstream file, size_t offset, size_t bytes)
      : file_(std::move(file)), offset_(offset), bytes_(bytes) {}

  // Returns the offset of the next frame marker after `offset_`, or the end of the file.
  size_t FindMarker();

  std::ifstream file_;
  size_t offset_;
  size_t bytes_;
  size_t damaged_bytes_ = 0;
};

}  // namespace rankwatch::trace

#endif  // WATCHDOG_TRACE_READER_H_
