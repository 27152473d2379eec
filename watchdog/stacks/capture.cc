#include "watchdog/stacks/capture.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "collectives/journal/futex.h"
#include "collectives/journal/snapshot.h"
#include "watchdog/base/files.h"
#include "watchdog/stacks/obstacles.h"
#include "watchdog/stacks/python_stacks.h"
#include "watchdog/stacks/threads.h"
#include "watchdog/stacks/unwinder.h"
#include "watchdog/wire/sites.h"

namespace rankwatch {
namespace {

using journal::ThreadSnapshot;
using proto::ThreadStack;

constexpr absl::Duration kAnswerTime = absl::Milliseconds(1500);
constexpr int kMaxNativeFrames = 32;
constexpr int kMaxUnwound = 64;
constexpr int kAttempts = 8;

bool Ask(journal::Question& question) {
  if (!question.listening) return false;
  const uint32_t asked = journal::AdvanceAndWake(question.asked);
  for (const absl::Time deadline = absl::Now() + kAnswerTime; absl::Now() < deadline;) {
    if (question.answered.load(std::memory_order_acquire) == asked) return true;
    absl::SleepFor(absl::Milliseconds(2));
  }
  return false;
}

class Capture {
 public:
  Capture(const StackTarget& target, const StackTools& tools)
      : target_(target), tools_(tools), threads_(ObserveThreads(target.pid)) {
    FindObstacles(target.pid, threads_);
    answers_ = target.journal != nullptr && !threads_.empty() &&
               threads_.front().activity() != ThreadStack::STOPPED;
  }

  void Run(proto::Stacks& stacks) {
    const bool python = AddPython();
    const auto users = std::ranges::find_if(threads_, [](const ThreadStack& thread) {
      return !absl::c_all_of(thread.python(), InLibrary);
    });
    if (users != threads_.end()) std::rotate(threads_.begin(), users, users + 1);
    // Under the hook, calls come from Python's threads, autograd's, and those that have made some
    // before.
    const bool hooked = python && target_.journal && target_.journal->python_question.listening;
    Unwinder unwinder(target_.pid);
    int unwound = 0;
    for (ThreadStack& thread : threads_) {
      const bool main = thread.tid() == thread.pid();
      if (!main && (target_.in_child || (target_.python_only && python && thread.python().empty())))
        continue;
      thread.set_in_child(target_.in_child);
      if (!main && thread.python().empty() &&
          (hooked ? !HasMadeCalls(thread.tid()) && !thread.name().starts_with("pt_autograd")
                  : thread.name() == "rankwatch")) {
        thread.set_inert(true);
      } else if (++unwound <= kMaxUnwound) {
        AddNative(unwinder, thread);
      }
      if (!thread.inert() || main) *stacks.add_threads() = thread;
    }
    if (stacks.problem().empty() && !target_.in_child) stacks.set_problem(problem_);
  }

 private:
  bool HasMadeCalls(pid_t tid) const {
    return absl::c_any_of(target_.journal->waits, [&](const journal::WaitSlot& slot) {
      return slot.taken && slot.wait.lane == static_cast<uint64_t>(tid);
    });
  }

  // Returns whether Python's threads are known.
  bool AddPython() {
    absl::StatusOr<std::vector<ThreadStack>> found = absl::UnavailableError("");
    if (answers_ && Ask(target_.journal->python_question)) {
      const journal::Header& journal = *target_.journal;
      found = ParsePythonStacks(
          std::string(journal.python_stacks,
                      std::min<size_t>(journal.python_bytes, sizeof journal.python_stacks)));
    }
    if (!found.ok() && !RunsPython(target_.pid)) return false;
    if (!found.ok()) found = RunPySpy(tools_.py_spy, target_.pid);
    if (!found.ok()) {
      problem_ =
          absl::StrCat("Python's stack, since the process did not answer and py-spy failed (",
                       found.status().message(), ")");
      return false;
    }
    for (ThreadStack& python : *found) {
      if (python.python().empty()) continue;
      if (python.tid() == 0 && (python.name() == "MainThread" || found->size() == 1)) {
        python.set_tid(target_.pid);
      }
      auto thread = std::ranges::find(threads_, python.tid(), &ThreadStack::tid);
      if (thread == threads_.end()) thread = threads_.emplace(thread);
      python.set_pid(target_.pid);
      thread->MergeFrom(python);
    }
    return true;
  }

  void AddNative(Unwinder& unwinder, ThreadStack& thread) {
    const bool taken = thread.tid() != 0 && TakeSnapshot(thread.tid());
    const NativeStack stack = taken ? unwinder.Unwind(*snapshot_) : NativeStack();
    thread.mutable_native()->Assign(stack.frames.begin(), stack.frames.end());
    thread.set_inert(Inert(thread, stack.complete, taken ? snapshot_.get() : nullptr, threads_));
    if (thread.native_size() > kMaxNativeFrames) {
      thread.mutable_native()->DeleteSubrange(kMaxNativeFrames,
                                              thread.native_size() - kMaxNativeFrames);
    }
    if (!taken && thread.python().empty() && problem_.empty()) {
      problem_ = "the native stack of a thread that was running, or that may not be traced";
    }
  }

  bool TakeSnapshot(pid_t tid) {
    snapshot_->tid = tid;
    // A thread that polls may wake while it is being read.
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      if (journal::SnapshotBlocked(target_.pid, *snapshot_)) return true;
      absl::SleepFor(absl::Milliseconds(3));
    }
    if (!answers_) return false;
    journal::Header& journal = *target_.journal;
    journal.snapshot.tid = tid;
    journal.may_signal = tools_.may_signal && !BlocksSignals(target_.pid, tid);
    // Another question would race with a late answer to this one.
    answers_ = Ask(journal.native_question);
    if (!answers_) return false;
    std::memcpy(snapshot_.get(), &journal.snapshot, sizeof(ThreadSnapshot));
    snapshot_->tid = tid;
    return snapshot_->stack_bytes > 0;
  }

  const StackTarget& target_;
  const StackTools& tools_;
  std::vector<ThreadStack> threads_;
  const std::unique_ptr<ThreadSnapshot> snapshot_ = std::make_unique<ThreadSnapshot>();
  bool answers_;
  std::string problem_;
};

}  // namespace

bool RunsPython(pid_t pid) {
  std::error_code error;
  const auto program = std::filesystem::read_symlink(absl::StrCat("/proc/", pid, "/exe"), error);
  return program.filename().string().starts_with("python") ||
         absl::StrContains(ReadFile(absl::StrCat("/proc/", pid, "/maps")).value_or(""),
                           "/libpython3");
}

void CaptureStacks(const StackTarget& target, const StackTools& tools, proto::Stacks& stacks) {
  Capture(target, tools).Run(stacks);
}

}  // namespace rankwatch
