#include "watchdog/trace/reader.h"

#include <algorithm>
#include <cstring>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "watchdog/trace/format.h"

namespace rankwatch::trace {
namespace {

constexpr size_t kChunkBytes = 8 << 10;

// A file full of markers would have its bytes checked again for each of them.
constexpr size_t kMaxWastedBytes = 16 * kMaxPayloadBytes;

}  // namespace

absl::StatusOr<Reader> Reader::Open(Source source) {
  Reader reader(std::move(source));
  uint32_t version = 0;
  const std::string_view header = reader.Peek(kMagic.size() + sizeof version);
  if (header.size() < kMagic.size() + sizeof version || !header.starts_with(kMagic)) {
    return absl::InvalidArgumentError("it is not a rankwatch trace");
  }
  std::memcpy(&version, &header[kMagic.size()], sizeof version);
  if (version < 1 || version > kVersion) {
    return absl::UnimplementedError(
        absl::StrCat("it has trace format ", version, ", which needs a newer rankwatch"));
  }
  reader.start_ = header.size();
  return reader;
}

std::string_view Reader::Peek(size_t bytes) {
  if (buffer_.size() - start_ < bytes && start_ >= buffer_.size() / 2) {
    buffer_.erase(0, std::exchange(start_, 0));
  }
  while (source_ && buffer_.size() - start_ < bytes) {
    const size_t had = buffer_.size();
    buffer_.resize(had + kChunkBytes);
    buffer_.resize(had + source_(&buffer_[had], kChunkBytes));
    if (buffer_.size() == had) source_ = nullptr;
  }
  return std::string_view(buffer_).substr(start_, bytes);
}

std::optional<proto::AgentMessage> Reader::Next() {
  for (FrameHeader header; Peek(sizeof header).size() == sizeof header;) {
    std::memcpy(&header, Peek(sizeof header).data(), sizeof header);
    const bool plausible = std::string_view(header.marker, sizeof header.marker) == kFrameMarker &&
                           header.payload_bytes <= kMaxPayloadBytes &&
                           wasted_bytes_ < kMaxWastedBytes;
    const std::string_view payload =
        plausible ? Peek(sizeof header + header.payload_bytes).substr(sizeof header) : "";
    const bool complete = payload.size() == header.payload_bytes;
    if (plausible && complete) {
      proto::AgentMessage message;
      if (absl::ComputeCrc32c(payload) == absl::crc32c_t(header.crc32c) &&
          message.ParseFromString(payload)) {
        start_ += sizeof header + payload.size();
        return message;
      }
      wasted_bytes_ += payload.size();
    }
    const size_t skipped = SkipToMarker();
    const bool cut_off = plausible && !complete && Peek(1).empty();
    if (!cut_off) damaged_bytes_ += skipped;
  }
  return std::nullopt;
}

size_t Reader::SkipToMarker() {
  ++start_;
  for (size_t skipped = 1;;) {
    const std::string_view bytes = Peek(kChunkBytes);
    const size_t marker = bytes.find(kFrameMarker);
    const bool done = marker != bytes.npos || bytes.size() < kChunkBytes;
    const size_t step = done ? std::min(marker, bytes.size()) : bytes.size() - kFrameMarker.size();
    start_ += step;
    skipped += step;
    if (done) return skipped;
  }
}

}  // namespace rankwatch::trace
