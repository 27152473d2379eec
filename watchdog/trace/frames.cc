#include "watchdog/trace/frames.h"

#include <cstring>
#include <string_view>
#include <utility>

#include "absl/crc/crc32c.h"
#include "watchdog/trace/format.h"

namespace rankwatch::trace {

std::string FileHeader() {
  return std::string(kMagic).append(reinterpret_cast<const char*>(&kVersion), sizeof kVersion);
}

void AppendFrame(const proto::AgentMessage& message, std::string& bytes) {
  if (!message.hello().key().empty()) {
    proto::AgentMessage open = message;
    open.mutable_hello()->clear_key();
    return AppendFrame(open, bytes);
  }
  const size_t start = bytes.size();
  bytes.append(sizeof(FrameHeader), 0);
  message.AppendToString(&bytes);
  const std::string_view payload = std::string_view(bytes).substr(start + sizeof(FrameHeader));
  FrameHeader header = {.payload_bytes = static_cast<uint32_t>(payload.size()),
                        .crc32c = static_cast<uint32_t>(absl::ComputeCrc32c(payload))};
  kFrameMarker.copy(header.marker, sizeof header.marker);
  std::memcpy(&bytes[start], &header, sizeof header);
}

void AppendSummary(const Summary& summary, std::string& bytes) {
  for (proto::Batch& batch : summary.Since(0, [](uint64_t) { return 0; })) {
    proto::AgentMessage message;
    *message.mutable_batch() = std::move(batch);
    AppendFrame(message, bytes);
  }
}

}  // namespace rankwatch::trace
