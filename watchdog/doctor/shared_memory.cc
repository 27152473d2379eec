#include <algorithm>
#include <cstdint>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "watchdog/doctor/file_checks.h"

namespace rankwatch::doctor {
namespace {

// Eight workers that each hold two batches of 128 images of 224 by 224 floats need more than this.
constexpr uint64_t kEnoughMegabytes = 1024;

// The kernel lists a size in kilobytes, and only if it is not the default of half the memory.
uint64_t MountedBytes(const Machine& machine) {
  uint64_t kilobytes = UINT64_MAX >> 10;
  for (const std::string_view line : absl::StrSplit(machine.Text("/proc/mounts"), '\n')) {
    const std::vector<std::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 4 || fields[1] != "/dev/shm") continue;
    kilobytes = UINT64_MAX >> 10;  // A later mount hides an earlier one.
    for (std::string_view option : absl::StrSplit(fields[3], ',')) {
      uint64_t size = 0;
      if (absl::ConsumePrefix(&option, "size=") && absl::ConsumeSuffix(&option, "k") &&
          absl::SimpleAtoi(option, &size)) {
        kilobytes = std::min(kilobytes, size);
      }
    }
  }
  return kilobytes << 10;
}

}  // namespace

void CheckSharedMemory(const Machine& machine, Checks& checks) {
  const Checklist list(checks, "shared-memory");
  constexpr std::string_view kFix =
      "give Docker --shm-size=8g or --ipc=host, or in Kubernetes mount an emptyDir with `medium: "
      "Memory` at /dev/shm";
  std::error_code error;
  const auto space = std::filesystem::space(machine.Path("/dev/shm"), error);
  if (error) return list.Error(absl::StrCat("/dev/shm cannot be used: ", error.message()), kFix);
  // A tmpfs with no limit has a capacity of zero.
  if (space.capacity == 0) return list.Ok("/dev/shm has no limit");
  const uint64_t size = std::min<uint64_t>(space.capacity, MountedBytes(machine)) >> 20;
  const uint64_t free = std::min<uint64_t>(space.available >> 20, size);
  const std::string state = absl::StrCat("/dev/shm has ", free, " MB free of ", size);
  if (free >= kEnoughMegabytes) return list.Ok(state);
  list.Warning(state + "; data loader workers and NCCL die or hang when it is full",
               size < kEnoughMegabytes ? kFix : "remove what ended jobs have left in /dev/shm");
}

}  // namespace rankwatch::doctor
