#include "watchdog/agent/control/checkpoints.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace rankwatch {
namespace {

using Names = std::initializer_list<std::string_view>;

// How long a file may stay as it is. A writer pauses while it copies a tensor from the GPU.
constexpr absl::Duration kPause = absl::Seconds(2), kPauseOfCheckpoint = absl::Seconds(10);

// How long a process gets between two files. A blocked one gets less, since only another of its
// threads could be saving.
constexpr absl::Duration kGap = absl::Seconds(10), kGapIfBlocked = absl::Seconds(3);

constexpr Names kLogEndings = {".log", ".out", ".err", ".csv", ".jsonl", ".wandb", ".lock"};
constexpr Names kCheckpointWords = {"ckpt", "checkpoint", ".pt",  ".safetensors", ".distcp",
                                    ".bin", ".pkl",       ".npz", ".tar",         ".h5"};

bool IsLog(const std::string& path) {
  return absl::StrContains(path, ".tfevents.") ||
         absl::c_any_of(kLogEndings, [&](std::string_view end) { return path.ends_with(end); });
}

bool NamedLikeCheckpoint(const std::filesystem::path& path) {
  const std::string name = path.parent_path().filename() / path.filename();
  return absl::c_any_of(kCheckpointWords, [&](std::string_view word) {
    return absl::StrContainsIgnoreCase(name, word);
  });
}

}  // namespace

bool Checkpoints::Growing(const std::string& descriptor, const std::string& path, absl::Time now) {
  // The link's own mode shows how the file was opened. Asking a file's server could hang.
  struct stat link = {};
  struct statx file = {};
  if (lstat(descriptor.c_str(), &link) != 0 || (link.st_mode & S_IWUSR) == 0 ||
      statx(AT_FDCWD, descriptor.c_str(), AT_STATX_DONT_SYNC, STATX_BASIC_STATS, &file) != 0 ||
      !S_ISREG(file.stx_mode) || file.stx_nlink == 0) {
    return false;
  }
  const absl::Duration pause = NamedLikeCheckpoint(path) ? kPauseOfCheckpoint : kPause;
  // The time is from a server's clock, so a likely file is given a moment to show that it grows.
  const absl::Time modified = std::clamp(absl::FromUnixSeconds(file.stx_mtime.tv_sec + 1),
                                         now - kPauseOfCheckpoint + kPause, now);
  File& known = files_.try_emplace(path, File{file.stx_size, modified}).first->second;
  if (known.bytes != file.stx_size) known = {file.stx_size, now};
  return now - known.changed < pause;
}

std::optional<std::vector<std::string>> Checkpoints::BeingWritten(const ProcessId& process,
                                                                  const Saving& told,
                                                                  absl::Time now) {
  if (!process.Running()) return std::nullopt;
  Saving& seen = seen_[process.pid];
  const auto add = [&](const std::string& path) {
    if (!absl::c_linear_search(seen.files, path)) seen.files.push_back(path);
  };
  absl::c_for_each(told.files, add);
  std::map<int, std::string> files = process.OpenFiles();
  const std::string outputs[] = {files[1], files[2]};
  for (const auto& [fd, path] : files) {
    if (path.starts_with('/') && !path.starts_with("/dev/") && !path.starts_with("/proc/") &&
        !absl::c_linear_search(outputs, path) && !IsLog(path) &&
        Growing(absl::StrCat("/proc/", process.pid, "/fd/", fd), path, now)) {
      add(path);
      seen.last = now;
    }
  }
  const bool saving = now - std::max(seen.last, told.last) < (told.blocked ? kGapIfBlocked : kGap);
  return saving ? std::optional(seen.files) : std::nullopt;
}

}  // namespace rankwatch
