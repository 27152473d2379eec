#include "watchdog/stacks/threads.h"

#include <sys/syscall.h>

#include <algorithm>
#include <filesystem>
#include <initializer_list>
#include <ranges>
#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "watchdog/base/files.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

using proto::ThreadStack;
using Names = std::initializer_list<std::string_view>;

constexpr size_t kMaxThreads = 1024;
constexpr int kSamples = 5;
constexpr absl::Duration kSampleInterval = absl::Milliseconds(25);
constexpr uint64_t kBusyIoBytes = 256 << 10;

constexpr Names kQuietPython = {"/tqdm/",
                                "/rich/",
                                "/logging/handlers.py",
                                "/tensorboard/",
                                "/tensorboardX/",
                                "/wandb/",
                                "/mlflow/",
                                "/comet_ml/",
                                "/neptune/",
                                "/clearml/",
                                "/sentry_sdk/",
                                "/torch/utils/data/_utils/pin_memory.py",
                                "/torch/_inductor/compile_worker/",
                                "/multiprocessing/queues.py",
                                "/multiprocessing/resource_sharer.py"};
constexpr Names kQuietNative = {"/librankwatch", "/libnccl",   "/libcuda.",    "/libgomp",
                                "/libomp",       "/libiomp",   "/libopenblas", "/libmkl",
                                "/libopen-pal",  "/libpmix",   "/libevent",    "/libucs",
                                "/libibverbs",   "/libfabric", "/libtsan",     "/libasan"};

bool HasAny(std::string_view text, Names names) {
  return absl::c_any_of(names,
                        [&](std::string_view name) { return absl::StrContains(text, name); });
}

std::string TaskFile(pid_t pid, pid_t tid, std::string_view name) {
  return ReadFile(absl::StrCat("/proc/", pid, "/task/", tid, "/", name)).value_or("");
}

uint64_t Field(const std::string& text, std::string_view name, int base = 10) {
  const size_t at = text.find(name);
  return at == std::string::npos ? 0 : std::strtoull(&text[at + name.size()], nullptr, base);
}

uint64_t BytesMoved(pid_t pid, pid_t tid) {
  const std::string io = TaskFile(pid, tid, "io");
  return Field(io, "rchar:") + Field(io, "wchar:");
}

bool InIoCall(pid_t pid, pid_t tid) {
  const std::string line = TaskFile(pid, tid, "syscall");
  int64_t call = -1;
  return absl::SimpleAtoi(line.substr(0, line.find(' ')), &call) &&
         absl::c_linear_search(
             std::initializer_list<int64_t>{
                 SYS_read, SYS_pread64, SYS_readv, SYS_write, SYS_pwrite64, SYS_writev, SYS_open,
                 SYS_openat, SYS_fsync, SYS_fdatasync, SYS_flock, SYS_connect, SYS_recvfrom,
                 SYS_recvmsg, SYS_sendto, SYS_sendmsg, SYS_sendfile},
             call);
}

// `states` has a letter of proc(5) for each sample.
ThreadStack::Activity Judge(const std::string& states, bool moves_bytes, bool in_io_call) {
  const auto count = [&](char state) { return absl::c_count(states, state); };
  if (states.empty()) return ThreadStack::UNKNOWN_ACTIVITY;
  if (count('T') + count('t') > 0) return ThreadStack::STOPPED;
  if (moves_bytes) return ThreadStack::DOING_IO;
  if (count('D') == std::ssize(states)) return ThreadStack::UNINTERRUPTIBLE;
  if (2 * count('R') > std::ssize(states)) return ThreadStack::COMPUTING;
  return in_io_call || count('D') > 0 ? ThreadStack::DOING_IO : ThreadStack::SLEEPING;
}

}  // namespace

std::vector<ThreadStack> ObserveThreads(pid_t pid) {
  std::vector<pid_t> tids;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(absl::StrCat("/proc/", pid, "/task"), error);
       entry != std::default_sentinel && tids.size() < kMaxThreads; entry.increment(error)) {
    if (!absl::SimpleAtoi(entry->path().filename().string(), &tids.emplace_back())) tids.pop_back();
  }
  std::ranges::sort(tids, {}, [&](pid_t tid) { return std::pair(tid != pid, tid); });

  std::vector<uint64_t> moved;
  moved.reserve(tids.size());
  for (const pid_t tid : tids) moved.push_back(BytesMoved(pid, tid));
  std::vector<std::string> states(tids.size());
  for (int sample = 0; sample < kSamples; ++sample) {
    if (sample > 0) absl::SleepFor(kSampleInterval);
    for (size_t i = 0; i < tids.size(); ++i) {
      const std::string stat = TaskFile(pid, tids[i], "stat");
      if (const size_t end = stat.rfind(") "); end != std::string::npos) states[i] += stat[end + 2];
    }
  }

  std::vector<ThreadStack> threads;
  for (size_t i = 0; i < tids.size(); ++i) {
    if (states[i].empty() || states[i].back() == 'Z') continue;
    ThreadStack& thread = threads.emplace_back();
    thread.set_pid(pid);
    thread.set_tid(tids[i]);
    thread.set_name(Printable(absl::StripAsciiWhitespace(TaskFile(pid, tids[i], "comm"))));
    thread.set_activity(Judge(states[i], BytesMoved(pid, tids[i]) >= moved[i] + kBusyIoBytes,
                              InIoCall(pid, tids[i])));
  }
  return threads;
}

bool BlocksSignals(pid_t pid, pid_t tid) {
  return Field(TaskFile(pid, tid, "status"), "SigBlk:", 16) >> 33 != 0;
}

bool Inert(const ThreadStack& thread, bool stack_is_complete,
           const journal::ThreadSnapshot* snapshot, const std::vector<ThreadStack>& threads) {
  // futex(address, operation, value, timeout). A join waits on the id of the other thread.
  const bool waits_for_good =
      snapshot != nullptr && snapshot->system_call == SYS_futex && snapshot->arguments[3] == 0;
  // On GPUs, PyTorch's backward passes run in threads of their own. One that is idle waits for the
  // pass's caller, and the caller for it.
  if (waits_for_good && absl::c_any_of(thread.native(), [](const proto::Site& frame) {
        return frame.function().ends_with("ReadyQueue::pop");
      })) {
    return true;
  }
  if (!thread.python().empty()) {
    const auto in_threading = [](const proto::Site& frame) {
      return frame.file().ends_with("/threading.py");
    };
    const proto::Site& innermost = thread.python(0);
    const auto outwards = std::views::reverse(thread.python());
    const auto entry = std::ranges::find_if_not(outwards, in_threading);
    const bool joins = in_threading(innermost) &&
                       HasAny(innermost.function(), {"join", "_wait_for_tstate_lock", "_shutdown"});
    const bool idle_in_pool = innermost.file().ends_with("/concurrent/futures/thread.py");
    return ((joins || idle_in_pool) && waits_for_good) ||
           (thread.tid() != thread.pid() && entry != outwards.end() &&
            HasAny(entry->file(), kQuietPython));
  }
  if (waits_for_good && absl::c_any_of(threads, [&](const ThreadStack& other) {
        return snapshot->arguments[2] == static_cast<uint64_t>(other.tid());
      })) {
    return true;
  }
  return thread.tid() != thread.pid() && stack_is_complete &&
         absl::c_all_of(thread.native(), [](const proto::Site& frame) {
           return InRuntime(frame) || HasAny(frame.object(), kQuietNative);
         });
}

}  // namespace rankwatch
