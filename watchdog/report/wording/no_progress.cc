#include <string_view>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::ThreadStack;

void DescribeNoProgress(Finding& finding) {
  finding.set_summary(absl::StrCat("no call, step or forward pass has come for ",
                                   TimePhrase(finding.seconds()), ", and nobody waits for a peer"));
}

// What the first stack, which is not a worker's, is doing.
Evidence Doing(ThreadStack::Activity activity) {
  return [=](const Finding& finding) {
    return !finding.stacks().empty() && finding.stacks(0).thread().activity() == activity;
  };
}

Evidence WaitsFor(proto::Obstacle::Kind kind) {
  return [=](const Finding& finding) {
    return !finding.stacks().empty() && finding.stacks(0).thread().waits_for().kind() == kind;
  };
}

bool WorkerIsLockedOut(const Finding& finding) {
  return absl::c_any_of(finding.stacks(), [](const proto::ShownStack& stack) {
    return stack.thread().in_child() && stack.thread().waits_for().kind() == proto::Obstacle::LOCK;
  });
}

Evidence HasFrameIn(std::string_view path) {
  return [=](const Finding& finding) {
    return absl::c_any_of(finding.stacks(), [&](const proto::ShownStack& stack) {
      return absl::c_any_of(stack.thread().python(), [&](const proto::Site& frame) {
        return absl::StrContains(frame.file(), path);
      });
    });
  };
}

const WordingRegistration kNoProgressWording({
    .kinds = {Finding::NO_PROGRESS},
    .describe = DescribeNoProgress,
    .rules = OwnCodeRules(),
});

}  // namespace

Rules ObstacleRules() {
  return {
      {"process_stopped",
       {Doing(ThreadStack::STOPPED)},
       {"the process was stopped by a signal or a debugger. Continue it with `kill -CONT`."}},
      {"stuck_in_kernel",
       {Doing(ThreadStack::UNINTERRUPTIBLE)},
       {"the process is stuck in the kernel, usually on a file system or a device driver. Look\n"
        "at its mounts and at dmesg on that host."}},
      {"prompt",
       {WaitsFor(proto::Obstacle::TERMINAL)},
       {"the rank is waiting at the terminal, where a question is easy to miss among other ranks'\n"
        "output. Give the answer in a flag or a variable of the environment, so that none is "
        "asked."},
       Retry::kFails},
      {"lock_file",
       {WaitsFor(proto::Obstacle::LOCK_FILE)},
       {"find the process that holds that lock. If there is none, a killed job has left the file\n"
        "behind: delete it."},
       Retry::kUnknown},
      {"lock_copied_by_fork",
       {HasFrameIn("/torch/utils/data/"), WorkerIsLockedOut},
       {"none of the worker's threads will release that lock. A fork copies a lock that another\n"
        "thread holds as held for good. Start the workers without a fork:",
        Code("DataLoader(..., multiprocessing_context=\"spawn\")")}},
      {"batch_not_arriving",
       {HasFrameIn("/torch/utils/data/")},
       {"a batch is not arriving. Look at the sample that is being read and at its storage. Give\n"
        "the DataLoader a timeout to turn this into an error."}},
      {"data_parallel_copies",
       {HasFrameIn("/torch/nn/parallel/data_parallel.py")},
       {"nn.DataParallel hangs when copies between GPUs do not work. Turn ACS off and set the\n"
        "IOMMU to pass-through, or try NCCL_P2P_DISABLE=1."}},
      {"server_not_answering",
       {WaitsFor(proto::Obstacle::SOCKET)},
       {"check the server at the other end of that socket, and give the request a timeout."}},
      {"child_not_ending",
       {WaitsFor(proto::Obstacle::CHILD)},
       {"see why that child process does not end, and give the wait for it a timeout."}},
  };
}

Rules OwnCodeRules() {
  const Rules otherwise = {
      {"slow_io",
       {Doing(ThreadStack::DOING_IO)},
       {"if the file or connection in the stack is meant to take this long, raise --stall-after.",
        "Otherwise check its storage or its server."}},
      {"long_work",
       {},
       {"if the work in the stack is meant to take this long, raise --stall-after. Otherwise the\n"
        "stack shows where it is stuck."},
       Retry::kUnknown},
  };
  return ObstacleRules() + otherwise;
}

}  // namespace rankwatch
