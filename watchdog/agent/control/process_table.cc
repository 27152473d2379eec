#include "watchdog/agent/control/process_table.h"

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "watchdog/base/files.h"

namespace rankwatch {
namespace {

struct Stat {
  ProcessId id;
  pid_t parent, group;
  uint64_t ignored_signals;
  bool ended;
  std::optional<int> status;
};

std::optional<Stat> ReadStat(pid_t pid) {
  const std::string text = ProcFile(pid, "stat");
  // The fields of proc(5) from the third on; the second is a name that may hold anything.
  const std::vector<std::string_view> fields =
      absl::StrSplit(std::string_view(text).substr(text.rfind(')') + 1), ' ', absl::SkipEmpty());
  Stat stat = {{pid}};
  if (fields.size() < 31 || !absl::SimpleAtoi(fields[1], &stat.parent) ||
      !absl::SimpleAtoi(fields[2], &stat.group) ||
      !absl::SimpleAtoi(fields[30], &stat.ignored_signals) ||
      !absl::SimpleAtoi(fields[19], &stat.id.start_ticks)) {
    return std::nullopt;
  }
  // A process whose main thread has ended shows as a zombie while its other threads run.
  stat.ended = (fields[0] == "Z" || fields[0] == "X") && (fields[17] == "1" || fields[17] == "0");
  if (int status = 0; stat.ended && fields.size() > 49 && absl::SimpleAtoi(fields[49], &status)) {
    stat.status = status;
  }
  return stat;
}

// Nothing if the pid has passed to another process.
std::optional<Stat> StatOf(const ProcessId& process) {
  const std::optional<Stat> stat = ReadStat(process.pid);
  return stat && stat->id == process ? stat : std::nullopt;
}

std::vector<ProcessId> Below(pid_t root, const std::vector<ProcessId>& others,
                             absl::FunctionRef<bool(const Stat&)> wanted) {
  std::multimap<pid_t, ProcessId> children;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", error)) {
    pid_t pid = 0;
    if (!absl::SimpleAtoi(entry.path().filename().string(), &pid)) continue;
    const std::optional<Stat> stat = ReadStat(pid);
    if (stat && !stat->ended && !absl::c_linear_search(others, stat->id) && wanted(*stat)) {
      children.emplace(stat->parent, stat->id);
    }
  }
  std::vector<ProcessId> found;
  for (size_t i = 0; i <= found.size(); ++i) {
    const pid_t parent = i == 0 ? root : found[i - 1].pid;
    while (const auto child = children.extract(parent)) found.push_back(child.mapped());
  }
  return found;
}

}  // namespace

std::optional<ProcessId> ProcessId::Of(pid_t pid) {
  const std::optional<Stat> stat = ReadStat(pid);
  return stat ? std::optional(stat->id) : std::nullopt;
}

pid_t ProcessId::Parent() const {
  const std::optional<Stat> stat = StatOf(*this);
  return stat && !stat->ended ? stat->parent : 0;
}

std::map<int, std::string> ProcessId::OpenFiles() const {
  std::map<int, std::string> files;
  std::error_code error, unread;
  for (std::filesystem::directory_iterator entry(absl::StrCat("/proc/", pid, "/fd"), error);
       entry != std::default_sentinel; entry.increment(error)) {
    int fd = 0;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &fd)) continue;
    files[fd] = std::filesystem::read_symlink(entry->path(), unread);
  }
  return files;
}

std::optional<int> ProcessId::ZombieStatus() const {
  const std::optional<Stat> stat = StatOf(*this);
  return stat ? stat->status : std::nullopt;
}

bool ProcessId::Running() const {
  const std::optional<Stat> stat = StatOf(*this);
  return stat && !stat->ended;
}

void ProcessId::Signal(int signal) const {
  if (Running()) kill(pid, signal);
}

std::string ProcessId::CommandLine() const { return ProcFile(pid, "cmdline"); }

uint64_t ProcessId::BytesStored() const {
  constexpr std::string_view kField = "\nwrite_bytes:";
  const std::string text = ProcFile(pid, "io");
  const size_t at = text.find(kField);
  return at == std::string::npos ? 0 : std::strtoull(&text[at + kField.size()], nullptr, 10);
}

std::vector<ProcessId> Descendants(pid_t root, const std::vector<ProcessId>& others) {
  return Below(root, others, [](const Stat&) { return true; });
}

std::vector<ProcessId> Workers(pid_t root, const std::vector<ProcessId>& others) {
  constexpr uint64_t kHangup = uint64_t{1} << (SIGHUP - 1);
  const std::optional<Stat> own = ReadStat(root);
  return Below(root, others, [&](const Stat& stat) {
    return own && stat.group == own->group &&
           (stat.ignored_signals & ~own->ignored_signals & kHangup) == 0;
  });
}

}  // namespace rankwatch
