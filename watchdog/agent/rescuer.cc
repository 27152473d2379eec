#include "watchdog/agent/rescuer.h"

#include <algorithm>
#include <memory>
#include <optional>

#include "absl/algorithm/container.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "collectives/journal/futex.h"
#include "watchdog/base/host.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch {
namespace {

using journal::Rescue;
using proto::Finding;

// A rank that has not begun by then is frozen, or holds Python's lock in native code.
constexpr absl::Duration kRescueAnswerTime = absl::Seconds(5);

// The gate has kept any other mismatch from the weights.
std::optional<int64_t> FirstDoubtedStep(const Finding& finding, pid_t pid,
                                        const std::set<Finding::Kind>& stop_on) {
  if (finding.kind() == Finding::REPLICA_DRIFT) {
    const bool blamed =
        finding.culprits_size() > finding.culprit_locations_size() ||
        absl::c_any_of(finding.culprit_locations(), [&](const proto::RankLocation& at) {
          return at.pid() == pid && at.host() == HostName();
        });
    return blamed ? std::optional(0) : std::nullopt;
  }
  const bool got_through = IsMismatch(finding) && finding.severity() == Finding::ERROR &&
                           (finding.has_slip() || !stop_on.contains(finding.kind()));
  return got_through ? std::optional(finding.step()) : std::nullopt;
}

}  // namespace

void Rescuer::PassOnDoubts(const proto::Report& report,
                           const std::set<Finding::Kind>& stop_on) const {
  if (folder_.empty()) return;
  for (const auto& process : journals_.processes()) {
    if (!process->process()) continue;
    std::optional<int64_t> first;
    for (const Finding& finding : report.findings()) {
      const std::optional<int64_t> step =
          FirstDoubtedStep(finding, process->process()->pid, stop_on);
      if (step) first = std::min(first.value_or(*step), *step);
    }
    process->header()->rescue.doubted_from = first.value_or(-1) + 1;
  }
}

std::map<uint64_t, std::string> Rescuer::Save(const std::vector<uint64_t>& processes,
                                              absl::Duration grace,
                                              absl::FunctionRef<void()> pause) const {
  struct Asked {
    uint64_t id;
    ProcessId process;
    std::shared_ptr<journal::Header> header;
  };
  std::vector<Asked> asked;
  for (const auto& each : journals_.processes()) {
    if (!each->process() || !absl::c_linear_search(processes, each->id())) continue;
    journal::ChangeAndWake(each->header()->rescue.state, Rescue::kReady, Rescue::kAsked);
    asked.push_back({each->id(), *each->process(), each->header()});
  }

  std::map<uint64_t, std::string> problems;
  for (const absl::Time start = absl::Now(); !asked.empty(); pause()) {
    const absl::Duration waited = absl::Now() - start;
    std::erase_if(asked, [&](const Asked& each) {
      const uint32_t state = each.header->rescue.state;
      if ((state != Rescue::kAsked && state != Rescue::kUnderWay) || !each.process.Running())
        return true;
      if (waited < (state == Rescue::kAsked ? std::min(grace, kRescueAnswerTime) : grace))
        return false;
      problems[each.id] = state == Rescue::kAsked ? "it did not answer" : "--grace ran out";
      return true;
    });
  }
  return problems;
}

void Rescuer::CleanUp() const {
  std::error_code error, ignored;
  for (std::filesystem::directory_iterator entry(folder_, error); entry != std::default_sentinel;
       entry.increment(error)) {
    // Its name ends in .PID.AGENT.
    pid_t pid = 0;
    if (entry->path().extension() != "." + journals_.address() ||
        !absl::SimpleAtoi(absl::StripPrefix(entry->path().stem().extension().native(), "."),
                          &pid)) {
      continue;
    }
    const std::optional<ProcessId> writer = ProcessId::Of(pid);
    if (!writer || !writer->Running()) std::filesystem::remove(entry->path(), ignored);
  }
}

}  // namespace rankwatch
