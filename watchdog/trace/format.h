// A trace holds the batches of one agent, in order. docs/formats.md has the rest of the format.
//
//   file:   | "RWTRACE\n" | u32 version | frame | frame | ...
//   frame:  | kFrameMarker | u32 payload bytes | u32 CRC32C of the payload | payload |
//
// Numbers are little-endian. A payload is an AgentMessage: first the hello, then the batches. The
// marker lets a reader find the next frame after damage. A cut-off last frame is the end of the
// file, since the agent may be killed while writing it.
//
// A long trace is a series of such files, its segments: NAME.rwtrace, NAME.2.rwtrace and so on.
// Each after the first starts with a summary of those before it, so that they can be removed.
//
// Version 2 added merged calls and summaries, which a reader of version 1 would misread.

#ifndef WATCHDOG_TRACE_FORMAT_H_
#define WATCHDOG_TRACE_FORMAT_H_

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace rankwatch::trace {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view kExtension = ".rwtrace";
inline constexpr std::string_view kMagic = "RWTRACE\n";
inline constexpr uint32_t kVersion = 2;
inline constexpr std::string_view kFrameMarker = "\xf5RW\xfe";
inline constexpr size_t kMaxPayloadBytes = size_t{16} << 20;

struct FrameHeader {
  char marker[4];
  uint32_t payload_bytes;
  uint32_t crc32c;
};

}  // namespace rankwatch::trace

#endif  // WATCHDOG_TRACE_FORMAT_H_
