// The input is a trace file. It is read as it is, and then replayed with its checksums mended, so
// that changed bytes reach the analysis too.

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <string>
#include <string_view>

#include "absl/crc/crc32c.h"
#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/fuzz/outputs.h"
#include "tests/fuzz/target.h"
#include "watchdog/postmortem/replay.h"
#include "watchdog/trace/format.h"
#include "watchdog/trace/frames.h"
#include "watchdog/trace/reader.h"

namespace rankwatch::fuzz {
namespace {

void Read(std::string_view file) {
  const size_t size = file.size();
  auto reader = trace::Reader::Open([&](char* buffer, size_t bytes) {
    const size_t copied = file.copy(buffer, bytes);
    file.remove_prefix(copied);
    return copied;
  });
  if (!reader.ok()) return;
  size_t frames = 0;
  while (reader->Next()) ++frames;
  CHECK_LE(frames * sizeof(trace::FrameHeader) + reader->damaged_bytes(), size);
}

std::string Mended(std::string_view file) {
  std::string mended = trace::FileHeader();
  for (std::string_view payload : absl::StrSplit(file, trace::kFrameMarker)) {
    constexpr size_t kNumberBytes = sizeof(trace::FrameHeader) - trace::kFrameMarker.size();
    if (payload.data() == file.data() || payload.size() < kNumberBytes) continue;
    payload.remove_prefix(kNumberBytes);
    const uint32_t numbers[] = {static_cast<uint32_t>(payload.size()),
                                static_cast<uint32_t>(absl::ComputeCrc32c(payload))};
    mended.append(trace::kFrameMarker)
        .append(reinterpret_cast<const char*>(numbers), sizeof numbers)
        .append(payload);
  }
  return mended;
}

void Analyze(std::string_view file) {
  const int fd = memfd_create("trace", 0);
  CHECK_EQ(write(fd, file.data(), file.size()), std::ssize(file));
  Timeline timeline;
  const auto report = Replay({absl::StrCat("/proc/self/fd/", fd)}, &timeline, [](auto...) {});
  close(fd);
  if (report.ok()) CheckOutputs(*report, timeline);
}

}  // namespace
}  // namespace rankwatch::fuzz

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const std::string_view file(reinterpret_cast<const char*>(data), size);
  rankwatch::fuzz::Read(file);
  rankwatch::fuzz::Analyze(rankwatch::fuzz::Mended(file));
  return 0;
}
