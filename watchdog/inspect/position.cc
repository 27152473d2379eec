#include "watchdog/inspect/position.h"

#include <initializer_list>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "re2/re2.h"
#include "watchdog/stacks/unwinder.h"
#include "watchdog/wire/sites.h"

namespace rankwatch::inspect {
namespace {

using proto::ShownWait;
using proto::ThreadStack;

// The first that fits is used.
constexpr std::pair<std::string_view, proto::Operation> kOperationWords[] = {
    {"all_?reduce", proto::ALL_REDUCE},
    {"reduce_?scatter", proto::REDUCE_SCATTER},
    {"all_?gather", proto::ALL_GATHER},
    {"all_?to_?all", proto::ALL_TO_ALL},
    {"broadcast|_sync_module_states", proto::BROADCAST},
    {"barrier", proto::BARRIER},
    {"^(nccl)?reduce$", proto::REDUCE},
    {"gather", proto::GATHER},
    {"scatter", proto::SCATTER},
    {"^(nccl|i)?send", proto::SEND},
    {"^(nccl|i)?recv", proto::RECV},
    {"init_process_group|new_group|CommInit", proto::CONNECT},
    {"split_group|CommSplit", proto::SPLIT}};

proto::Operation OperationNamed(std::string_view function) {
  for (const auto& [words, operation] : kOperationWords) {
    if (RE2::PartialMatch(function, RE2("(?i)" + std::string(words)))) return operation;
  }
  return proto::UNKNOWN_OPERATION;
}

bool InFile(const proto::Site& frame, std::initializer_list<std::string_view> parts) {
  return absl::c_any_of(
      parts, [&](std::string_view part) { return absl::StrContains(frame.file(), part); });
}

// The outermost frame of PyTorch's or NCCL's that is a call, if the thread is in one.
const proto::Site* CallFrame(const ThreadStack& thread) {
  const proto::Site* call = nullptr;
  for (const proto::Site& frame : thread.python()) {
    const bool in_ddp =
        &frame == &thread.python(0) &&
        InFile(frame, {"torch/nn/parallel/distributed.py", "torch/distributed/utils.py"});
    if (in_ddp || InFile(frame, {"torch/distributed/distributed_c10d.py",
                                 "torch/distributed/_functional_collectives"}))
      call = &frame;
  }
  if (call != nullptr) return call;
  for (const proto::Site& frame : thread.native()) {
    if (absl::StrContains(frame.object(), "/libnccl") || frame.function().starts_with("c10d::"))
      call = &frame;
  }
  return call;
}

bool WaitsForGpu(const ThreadStack& thread) {
  static const RE2 kWaits(R"(\.(item|cpu|tolist|numpy|query)\(|synchronize\()");
  const bool native = absl::c_any_of(thread.native(), [](const proto::Site& frame) {
    return absl::StrContains(frame.object(), "/libcuda.") ||
           absl::StrContainsIgnoreCase(frame.function(), "synchronize");
  });
  return native || (thread.native().empty() && !thread.python().empty() &&
                    RE2::PartialMatch(thread.python(0).code(), kWaits));
}

std::optional<ShownWait::Inside> Inside(const ThreadStack& thread, bool uses_gpu, bool first) {
  static const RE2 kPolls(R"(\.is_completed\()");
  const bool computing = thread.activity() == ThreadStack::COMPUTING;
  if (thread.activity() == ThreadStack::STOPPED) return std::nullopt;
  const bool in_python = !thread.python().empty();
  if (in_python &&
      InFile(thread.python(0), {"torch/autograd/graph.py", "torch/autograd/__init__.py"})) {
    return uses_gpu || !computing ? std::optional(ShownWait::BACKWARD_PASS) : std::nullopt;
  }
  if (CallFrame(thread) != nullptr ||
      (in_python && RE2::PartialMatch(thread.python(0).code(), kPolls)))
    return ShownWait::CALL;
  if (uses_gpu && WaitsForGpu(thread)) return ShownWait::GPU_WAIT;
  // CUDA spins as it waits, and a thread that runs gives no native stack without being stopped.
  return uses_gpu && computing && first ? std::optional(ShownWait::SPIN) : std::nullopt;
}

proto::Site UsersLine(const ThreadStack& thread) {
  const auto python = absl::c_find_if_not(thread.python(), InLibrary);
  if (python != thread.python().end()) return *python;
  const auto native = absl::c_find_if(thread.native(), [](const proto::Site& frame) {
    return frame.line() > 0 && !InRuntime(frame) && !absl::StrContains(frame.object(), "/libnccl");
  });
  return native != thread.native().end() ? *native : proto::Site();
}

}  // namespace

std::optional<ShownWait> WaitOf(const ThreadStack& thread, bool uses_gpu, bool first) {
  const std::optional<ShownWait::Inside> inside = Inside(thread, uses_gpu, first);
  if (!inside) return std::nullopt;
  ShownWait wait;
  wait.set_inside(*inside);
  wait.set_state(proto::Wait::BLOCKED);
  proto::Site& site = *wait.mutable_call()->mutable_site() = UsersLine(thread);
  site.set_id(std::hash<std::string>()(absl::StrCat(site.file(), ":", site.line())));
  if (const proto::Site* call = CallFrame(thread); call != nullptr && inside == ShownWait::CALL) {
    wait.mutable_call()->mutable_signature()->set_operation(OperationNamed(call->function()));
  }
  return wait;
}

std::optional<ShownWait> WaitOf(const proto::SeenRank& rank) {
  for (const ThreadStack& thread : rank.stacks().threads()) {
    // NCCL's and CUDA's own threads are always inside those libraries.
    const bool own = !thread.in_child() && (thread.tid() == thread.pid() || !thread.inert());
    const bool first = &thread == &rank.stacks().threads(0);
    if (std::optional<ShownWait> wait = own ? WaitOf(thread, rank.uses_gpu(), first) : std::nullopt)
      return wait;
    if (thread.activity() == ThreadStack::STOPPED) break;
  }
  return std::nullopt;
}

}  // namespace rankwatch::inspect
