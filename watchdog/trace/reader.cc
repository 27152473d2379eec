#include "watchdog/trace/reader.h"

#include <cerrno>
#include <string>
#include <system_error>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "watchdog/trace/format.h"

namespace rankwatch::trace {

absl::StatusOr<Reader> Reader::Open(const std::filesystem::path& path) {
  std::error_code error;
  const size_t bytes = std::filesystem::file_size(path, error);
  std::ifstream file(path, std::ios::binary);
  if (error || !file) {
    return absl::ErrnoToStatus(error ? error.value() : errno, "cannot read " + path.string());
  }
  std::string magic(kMagic.size(), 0);
  uint32_t version = 0;
  file.read(magic.data(), magic.size()).read(reinterpret_cast<char*>(&version), sizeof version);
  if (!file || magic != kMagic) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), " is not a rankwatch trace"));
  }
  if (version < 1 || version > kVersion) {
    return absl::InvalidArgumentError(absl::StrCat(path.string(), " has trace format ", version,
                                                   ", which needs a newer rankwatch"));
  }
  return Reader(std::move(file), magic.size() + sizeof version, bytes);
}

std::optional<proto::AgentMessage> Reader::Next() {
  while (offset_ + sizeof(FrameHeader) <= bytes_) {
    FrameHeader header = {};
    file_.read(reinterpret_cast<char*>(&header), sizeof header);
    const bool plausible = std::string_view(header.marker, sizeof header.marker) == kFrameMarker &&
                           header.payload_bytes <= kMaxPayloadBytes;
    const size_t end = offset_ + sizeof header + header.payload_bytes;
    if (plausible && end <= bytes_) {
      std::string payload(header.payload_bytes, 0);
      file_.read(payload.data(), payload.size());
      proto::AgentMessage message;
      if (absl::ComputeCrc32c(payload) == absl::crc32c_t(header.crc32c) &&
          message.ParseFromString(payload)) {
        offset_ = end;
        return message;
      }
    }
    const size_t next = FindMarker();
    const bool cut_off = plausible && end > bytes_ && next == bytes_;
    if (!cut_off) damaged_bytes_ += next - offset_;
    offset_ = next;
    file_.clear();
    file_.seekg(offset_);
  }
  return std::nullopt;
}

size_t Reader::FindMarker() {
  file_.clear();
  file_.seekg(offset_ + 1);
  std::string window(kFrameMarker.size(), 0);
  size_t end = offset_ + 1;
  for (char byte = 0; file_.get(byte);) {
    window.erase(0, 1).push_back(byte);
    ++end;
    if (window == kFrameMarker) return end - window.size();
  }
  return bytes_;
}

}  // namespace rankwatch::trace
