#include "watchdog/inspect/sampling.h"

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <set>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "re2/re2.h"
#include "watchdog/agent/control/process_table.h"
#include "watchdog/agent/sites.h"
#include "watchdog/base/descriptor.h"
#include "watchdog/base/files.h"
#include "watchdog/base/host.h"
#include "watchdog/inspect/inspection_files.h"
#include "watchdog/inspect/locals.h"
#include "watchdog/inspect/memory.h"
#include "watchdog/inspect/position.h"
#include "watchdog/stacks/capture.h"
#include "watchdog/stacks/python_stacks.h"
#include "watchdog/stacks/threads.h"
#include "watchdog/stacks/unwinder.h"
#include "watchdog/wire/sites.h"

namespace rankwatch::inspect {
namespace {

using proto::ThreadStack;

constexpr int kSamplesOfEach = 5;
constexpr size_t kMaxWorkers = 8, kMaxDataBytes = 8 << 20;
constexpr absl::Duration kTimeToAnswer = absl::Seconds(20);

// The interpreter's static data, which changes as any Python runs: it has the allocator's state and
// counters. A loop at a module's top level has no variables in its frame to show that it has moved.
size_t HashOfInterpreter(pid_t pid, const std::string& maps) {
  static const RE2 kData(R"(([0-9a-f]+)-([0-9a-f]+) rw-p .*/(?:lib)?python[^/]*)");
  const Descriptor memory = MemoryOf(pid);
  size_t hash = 0;
  for (const std::string_view line : absl::StrSplit(maps, '\n')) {
    uint64_t start = 0, end = 0;
    if (!RE2::FullMatch(line, kData, RE2::Hex(&start), RE2::Hex(&end))) continue;
    std::string data(std::min<size_t>(end - start, kMaxDataBytes), 0);
    if (pread(memory.get(), data.data(), data.size(), static_cast<off_t>(start)) < 0) return 0;
    hash ^= std::hash<std::string>()(data);
  }
  return hash;
}

// The files are found as the process sees them, which may be in a container.
void AddCode(pid_t pid, ThreadStack& thread) {
  const auto own = std::ranges::find_if_not(*thread.mutable_python(), InLibrary);
  for (const auto frame : {thread.mutable_python()->begin(), own}) {
    if (frame == thread.mutable_python()->end()) continue;
    proto::Site site = *frame;
    site.set_file(
        absl::StrCat("/proc/", pid, site.file().starts_with('/') ? "/root" : "/cwd/", site.file()));
    ResolveSites({&site});
    frame->set_code(site.code());
  }
}

std::string FramesOf(const ThreadStack& thread) {
  std::string text;
  for (const proto::Site& frame : thread.native()) {
    if (!InRuntime(frame))
      absl::StrAppend(&text, frame.object(), frame.function(), frame.line(), "\n");
  }
  return text;
}

class Sampler {
 public:
  Sampler(proto::SeenRank rank, std::string py_spy)
      : seen_(std::move(rank)),
        tools_{std::move(py_spy), /*may_signal=*/false},
        pid_(seen_.pid()),
        maps_(ReadFile(absl::StrCat("/proc/", pid_, "/maps")).value_or("")),
        python_(RunsPython(pid_)) {}

  proto::SeenRank Run(absl::Duration time) && {
    seen_.set_uses_gpu(absl::StrContains(maps_, "/libcuda.so"));
    const absl::Time start = absl::Now();
    for (int sample = 0; sample < kSamplesOfEach; ++sample) {
      absl::SleepFor(start + time * sample / (kSamplesOfEach - 1) - absl::Now());
      python_ ? SamplePython() : SampleNative();
      // Native stacks take longest, so that time is spent between samples.
      if (sample == 1) Capture();
    }
    seen_.set_still(Still());
    return std::move(seen_);
  }

 private:
  void Capture() {
    proto::Stacks& stacks = *seen_.mutable_stacks();
    CaptureStacks({.pid = pid_, .python_only = true}, tools_, stacks);
    bool loading = false;
    for (ThreadStack& thread : *stacks.mutable_threads()) {
      // The source may be on the very file system that holds the thread.
      if (thread.activity() != ThreadStack::UNINTERRUPTIBLE) AddCode(pid_, thread);
      loading |= absl::c_any_of(thread.python(), [](const proto::Site& frame) {
        return absl::StrContains(frame.file(), "/torch/utils/data/");
      });
    }
    std::vector<ProcessId> workers = loading ? Descendants(pid_) : std::vector<ProcessId>();
    workers.resize(std::min(workers.size(), kMaxWorkers));
    for (const ProcessId& worker : workers)
      CaptureStacks({.pid = worker.pid, .in_child = true}, tools_, stacks);
  }

  void SamplePython() {
    interpreter_.insert(HashOfInterpreter(pid_, maps_));
    const std::string json = DumpWithPySpy(tools_.py_spy, pid_, /*with_locals=*/true).value_or("");
    const absl::StatusOr<std::vector<ThreadStack>> threads = ParsePythonStacks(json);
    // A process that is running may change its frames as they are read.
    if (!threads.ok()) return void(++failures_);
    Locals locals = Locals::Of(json);
    for (const auto& [tid, hash] : locals.hashes) hashes_[tid].insert(hash);
    seen_.mutable_dictionaries()->Assign(locals.dictionaries.begin(), locals.dictionaries.end());
    for (const ThreadStack& thread : *threads) NoteCall(thread);
    python_threads_ = std::max(python_threads_, threads->size());
  }

  void SampleNative() {
    proto::Stacks stacks;
    CaptureStacks({.pid = pid_}, tools_, stacks);
    for (const ThreadStack& thread : stacks.threads()) {
      hashes_[thread.tid()].insert(std::hash<std::string>()(FramesOf(thread)));
      NoteCall(thread);
    }
  }

  void NoteCall(const ThreadStack& thread) {
    const std::optional<proto::ShownWait> wait = WaitOf(thread, /*uses_gpu=*/false);
    if (wait && wait->inside() == proto::ShownWait::CALL) seen_.set_makes_calls(true);
  }

  bool Still() const {
    if (failures_ > 1 || (python_threads_ == 1 && interpreter_.size() > 1)) return false;
    // A thread of a logger or a progress bar moves whatever the job does.
    const auto moves = [&](pid_t tid) {
      return hashes_.contains(tid) && hashes_.at(tid).size() > 1;
    };
    return !moves(0) && absl::c_none_of(seen_.stacks().threads(), [&](const ThreadStack& thread) {
      const bool first = &thread == &seen_.stacks().threads(0);
      return (first || WaitOf(thread, seen_.uses_gpu())) && moves(thread.tid());
    });
  }

  proto::SeenRank seen_;
  const StackTools tools_;
  const pid_t pid_;
  const std::string maps_;
  const bool python_;
  std::map<pid_t, std::set<size_t>> hashes_;
  std::set<size_t> interpreter_;
  size_t python_threads_ = 0;
  int failures_ = 0;
};

}  // namespace

bool MayRead(pid_t pid) { return MemoryOf(pid).valid() || errno == ENOENT || errno == ESRCH; }

proto::Inspection Watch(const FoundJob& job, const std::string& py_spy, absl::Duration time) {
  proto::Inspection inspection;
  inspection.set_inspection_format(kInspectionFormat);
  inspection.set_job(job.name);
  inspection.set_world_size(job.world_size);
  inspection.set_one_machine(job.one_machine);
  inspection.set_unix_seconds(absl::ToUnixSeconds(absl::Now()));
  inspection.set_seconds(absl::ToDoubleSeconds(time));
  std::vector<std::future<proto::SeenRank>> answers;
  for (const auto& [rank, pid] : job.ranks) {
    proto::SeenRank& seen = *inspection.add_ranks();
    seen.set_rank(rank);
    seen.set_host(HostName());
    seen.set_pid(pid);
    // The future of std::async would wait for the thread when it is destroyed.
    std::packaged_task task([=] {
      return Sampler(seen, py_spy).Run(MayRead(seen.pid()) ? time : absl::ZeroDuration());
    });
    answers.push_back(task.get_future());
    std::thread(std::move(task)).detach();
  }
  const auto deadline = absl::ToChronoTime(absl::Now() + time + kTimeToAnswer);
  for (int i = 0; i < inspection.ranks_size(); ++i) {
    proto::SeenRank& seen = *inspection.mutable_ranks(i);
    if (answers[i].wait_until(deadline) == std::future_status::ready) {
      seen = answers[i].get();
      continue;
    }
    const std::vector<ThreadStack> threads = ObserveThreads(seen.pid());
    if (!threads.empty()) *seen.mutable_stacks()->add_threads() = threads.front();
    seen.mutable_stacks()->set_problem(
        "the stacks of a process whose memory or files do not answer");
  }
  return inspection;
}

}  // namespace rankwatch::inspect
