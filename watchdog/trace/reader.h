#ifndef WATCHDOG_TRACE_READER_H_
#define WATCHDOG_TRACE_READER_H_

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/statusor.h"
#include "proto/coordinator.pb.h"

namespace rankwatch::trace {

// Reads a trace one message at a time, going on past damage.
class Reader {
 public:
  // Fills some of a buffer, and returns how much. Zero is the end.
  using Source = std::function<size_t(char* buffer, size_t bytes)>;

  // An InvalidArgument error means that it is no trace, and Unimplemented that it is a later one.
  static absl::StatusOr<Reader> Open(Source source);

  std::optional<proto::AgentMessage> Next();

  // Bytes that have been passed over so far. A cut-off last frame is not counted.
  size_t damaged_bytes() const { return damaged_bytes_; }

 private:
  explicit Reader(Source source) : source_(std::move(source)) {}

  // The next bytes, or fewer at the end. They are valid until the next call.
  std::string_view Peek(size_t bytes);

  // Moves to the next frame marker or to the end, and returns how far that was.
  size_t SkipToMarker();

  Source source_;
  std::string buffer_;
  size_t start_ = 0;  // Of what has not been consumed.
  size_t damaged_bytes_ = 0;
  size_t wasted_bytes_ = 0;  // Checked in vain.
};

}  // namespace rankwatch::trace

#endif  // WATCHDOG_TRACE_READER_H_
