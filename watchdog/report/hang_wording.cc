#include <set>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/kinds.h"
#include "watchdog/report/phrases.h"

namespace rankwatch {
namespace {

using proto::Finding;
using proto::ShownWait;
using proto::ThreadStack;

std::vector<int> Waiters(const Finding& finding) {
  std::set<int> ranks;
  for (const ShownWait& wait : finding.waits())
    ranks.insert(wait.ranks().begin(), wait.ranks().end());
  return {ranks.begin(), ranks.end()};
}

bool AnyWaitsIn(const Finding& finding, proto::Operation operation) {
  return absl::c_any_of(finding.waits(), [&](const ShownWait& wait) {
    return wait.call().signature().operation() == operation;
  });
}

// What the first stack that is not a worker's is doing.
ThreadStack::Activity Activity(const Finding& finding) {
  return finding.stacks().empty() ? ThreadStack::UNKNOWN_ACTIVITY
                                  : finding.stacks(0).thread().activity();
}

bool AnyFrame(const Finding& finding, std::string_view path) {
  return absl::c_any_of(finding.stacks(), [&](const proto::ShownStack& stack) {
    return absl::c_any_of(stack.thread().python(), [&](const proto::Site& frame) {
      return absl::StrContains(frame.file(), path);
    });
  });
}

std::string CyclePhrase(const Finding& finding) {
  const std::vector<int> ranks = Waiters(finding);
  return absl::StrCat(RanksPhrase(ranks),
                      ranks.size() == 1 ? " waits for its own process" : " wait for each other",
                      AtStep(finding));
}

std::string CycleAdvice(const Finding& finding) {
  if (AnyWaitsIn(finding, proto::CONNECT)) {
    return "every member must make a new group at the same point in its order of calls.";
  }
  if (AnyWaitsIn(finding, proto::SPLIT)) {
    return "every rank of the parent must come to a split at the same point in its order of "
           "calls,\n"
           "also those that the new group leaves out.";
  }
  if (AnyWaitsIn(finding, proto::SEND) || AnyWaitsIn(finding, proto::RECV)) {
    return "a send or receive waits for its other half. Start both together (batch_isend_irecv, "
           "or\n"
           "ncclGroupStart and ncclGroupEnd), or let every second rank send first.";
  }
  return "use the communicators in the same order on every rank, or start all the calls before\n"
         "waiting for any of them.";
}

// For ranks that are in code of their own.
std::string AbsenceAdvice(const Finding& finding) {
  if (Activity(finding) == ThreadStack::STOPPED) {
    return "the process was stopped by a signal or a debugger. Continue it with `kill -CONT`.";
  }
  if (Activity(finding) == ThreadStack::UNINTERRUPTIBLE) {
    return "the process is stuck in the kernel, usually on a file system or a device driver. Look\n"
           "at its mounts and at dmesg on that host.";
  }
  if (AnyFrame(finding, "/torch/utils/data/")) {
    return "a batch is not arriving. Look at the sample that is being read and at its storage. "
           "Give\n"
           "the DataLoader a timeout to turn this into an error.";
  }
  if (AnyFrame(finding, "/torch/nn/parallel/data_parallel.py")) {
    return "nn.DataParallel hangs when copies between GPUs do not work. Turn ACS off and set the\n"
           "IOMMU to pass-through, or try NCCL_P2P_DISABLE=1.";
  }
  if (Activity(finding) == ThreadStack::DOING_IO) {
    return "if the file or connection in the stack is meant to take this long, raise "
           "--stall-after.\n"
           "Otherwise check its storage or its server.";
  }
  return "if the work in the stack is meant to take this long, do it before the ranks connect, or\n"
         "raise --stall-after. Otherwise the stack shows where it is stuck.";
}

}  // namespace

void ExplainDeadlock(Finding& finding) {
  finding.set_summary(CyclePhrase(finding));
  finding.add_explanation("No other thread of these ranks can make the missing calls.");
  finding.set_advice(CycleAdvice(finding));
}

void ExplainStall(Finding& finding) {
  if (finding.cycle()) {
    finding.set_summary(CyclePhrase(finding));
    finding.add_explanation(
        "This is a deadlock, unless another thread or stream breaks the cycle.");
    finding.set_advice(CycleAdvice(finding));
    return;
  }
  std::vector<int> waiters = Waiters(finding);
  std::erase_if(waiters, [&](int rank) { return absl::c_binary_search(finding.culprits(), rank); });
  const bool gave_up = finding.leaves_job_running();
  const bool on_gpu = absl::c_any_of(finding.waits(), [&](const ShownWait& wait) {
    return absl::c_linear_search(wait.not_started(), finding.culprits(0));
  });
  const bool connecting = AnyWaitsIn(finding, proto::CONNECT);
  finding.set_summary(absl::StrCat(gave_up ? RanksPhrase(waiters) + " gave up after waiting "
                                           : RanksDo(waiters, "has waited ", "have waited "),
                                   TimePhrase(finding.seconds()), " for ",
                                   on_gpu ? "the GPU of " : "", RanksPhrase(finding.culprits()),
                                   connecting ? " to join" : "", AtStep(finding)));
  finding.set_advice(AbsenceAdvice(finding));
  if (on_gpu) {
    finding.add_explanation(
        "The call has been made there, but earlier work on its stream has not ended.");
    finding.set_advice(
        "look for a kernel that never ends, or a stream that waits for another. Check the GPU\n"
        "with nvidia-smi, and for Xid errors in dmesg.");
  } else if (connecting && absl::c_any_of(finding.culprit_locations(),
                                          [](const auto& at) { return at.pid() == 0; })) {
    finding.add_explanation(
        "No process in sight has said that it is that rank. It may be starting, be on a machine");
    finding.add_explanation("with no agent, or never have been started.");
    finding.set_advice(
        "check that the launcher starts as many ranks as the job expects, and that each makes\n"
        "the communicator with the same address or id.");
  }
}

void ExplainStuckCollective(Finding& finding) {
  const ShownWait& wait = finding.waits(0);
  const proto::Operation operation = wait.call().signature().operation();
  finding.set_summary(absl::StrCat(
      operation == proto::CONNECT ? "every rank has come to connect" : "every rank has made the ",
      operation == proto::CONNECT ? "" : NameOf(operation), AtStep(finding),
      ", and it has not finished in ", TimePhrase(finding.seconds())));
  finding.add_explanation("The calls agree, so the trouble is in the transport or the hardware.");
  finding.set_advice(
      "run with NCCL_DEBUG=INFO, and try each of these:\n"
      "NCCL_P2P_DISABLE=1. If that helps, P2P is broken: turn ACS off and set the IOMMU to\n"
      "pass-through.\n"
      "NCCL_SHM_DISABLE=1. If that helps, give /dev/shm more room (docker run --shm-size).\n"
      "NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME set to a network interface that every node\n"
      "reaches, with no firewall between them.");
}

void ExplainNoProgress(Finding& finding) {
  finding.set_summary(absl::StrCat("no call, step or forward pass has come for ",
                                   TimePhrase(finding.seconds()), ", and nobody waits for a peer"));
  finding.set_advice(AbsenceAdvice(finding));
}

void ExplainLostContact(Finding& finding) {
  std::vector<int> ranks;
  std::set<std::string> hosts;
  for (const proto::RankLocation& at : finding.silent()) {
    ranks.push_back(at.rank());
    hosts.insert(at.host());
  }
  ranks.insert(ranks.end(), finding.more_silent().begin(), finding.more_silent().end());
  finding.set_summary(
      ranks.empty()
          ? absl::StrCat(
                "the agent on ", finding.subject(),
                " has lost contact with the coordinator, and so with the job's other ranks")
          : absl::StrCat("the agent of ", RanksPhrase(ranks), " on ",
                         finding.more_silent().empty() || hosts.empty()
                             ? ListPhrase(std::vector(hosts.begin(), hosts.end()))
                             : *hosts.begin() + " and others",
                         " has gone silent"));
  finding.add_explanation("The ranks may be running well. Their calls go unchecked meanwhile.");
  finding.set_advice(
      ranks.empty() ? "check the network, and whether the coordinator is still there."
                    : "check that host, its network, and whether `rankwatch run` is still there.");
}

}  // namespace rankwatch
