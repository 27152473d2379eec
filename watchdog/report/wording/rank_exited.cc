#include <csignal>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/paths.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

bool OnEveryRank(const Finding& finding) {
  return finding.culprits().empty() && !finding.exits(0).ranks().empty();
}

void DescribeExit(Finding& finding) {
  proto::ShownExit exit = finding.exits(0);
  if (!finding.branches().empty()) {
    return finding.set_summary(
        absl::StrCat(RanksDo(finding.culprits(), "calls ", "call "),
                     NameOf(CallAfterBranch(finding).signature().operation()), AtStep(finding),
                     ", and ", RanksPhrase(exit.ranks()), " ended without making that call"));
  }
  if (finding.has_site()) {
    return finding.set_summary(absl::StrCat(RanksPhrase(exit.ranks()), " ", EndPhrase(exit),
                                            " before its last send had been received"));
  }
  const bool everywhere = OnEveryRank(finding);
  exit.set_exception(exit.exception().substr(0, exit.exception().find(':')));
  if (everywhere) exit.mutable_ranks()->Truncate(1);
  const bool well = exit.exception().empty() && exit.exit().signal() == 0;
  finding.set_summary(absl::StrCat(
      everywhere ? "every rank" : WhoEnded(exit), " ", EndPhrase(exit),
      well && !finding.waits().empty() ? " while its peers still had calls to make with it" : "",
      AtStep(finding)));
  if (well && !exit.exit().has_status() && exit.site().id() == 0) {
    finding.add_explanation("It ran no exit handler, so a signal or _exit ended it.");
  }
  if (finding.resolved()) finding.add_explanation("The job went on.");
}

bool Raised(const Finding& finding) { return !finding.exits(0).exception().empty(); }

bool OutOfMemory(const Finding& finding) {
  return absl::StrContainsIgnoreCase(finding.exits(0).exception(), "out of memory");
}

// Zero stands for no signal.
Evidence KilledBy(std::vector<int> signals) {
  return [signals = std::move(signals)](const Finding& finding) {
    return absl::c_linear_search(signals, finding.exits(0).exit().signal());
  };
}

Rules ExitRules() {
  return {
      {"send_not_awaited",
       {&Finding::has_site},
       {"keep what isend returns, and call its wait() before the rank destroys the group or "
        "exits."},
       Retry::kMayHelp},
      {"out_of_memory",
       {OutOfMemory},
       {"use a smaller batch, or cap the size of the largest samples."}},
      {"exception_on_every_rank",
       {Raised, OnEveryRank},
       {"mend this error. It is the same on every rank, so no rank is to blame."},
       Retry::kUnknown},
      {"exception",
       {Raised},
       {"mend this error. The other ranks' errors only follow from it."},
       Retry::kUnknown},
      {"early_exit",
       {KilledBy({0})},
       {"every rank must make the same calls before it leaves. Agree on an early stop first:",
        "reduce a flag with max on every rank, and let all of them stop on it."}},
      {"killed",
       {KilledBy({SIGKILL})},
       {"look for the out-of-memory killer in dmesg on that host, and for a memory limit in the\n"
        "scheduler's log. Fewer data loader workers need less memory."}},
      {"bus_error",
       {KilledBy({SIGBUS})},
       {"a mapped file was cut short or had no room. Check the size of /dev/shm."}},
      {"native_crash",
       {KilledBy({SIGSEGV, SIGABRT, SIGILL, SIGFPE})},
       {"native code crashed. Look at the rank's last output; `ulimit -c unlimited` keeps a core\n"
        "file, and PYTHONFAULTHANDLER=1 prints Python's line."}},
      {"other_signal",
       {},
       {"find what sent the signal: a user, a scheduler, or a limit on the process."}},
  };
}

const WordingRegistration kExitWording({
    .kinds = {Finding::RANK_EXITED},
    .has_facts = [](const Finding& finding) { return !finding.exits().empty(); },
    .describe = DescribeExit,
    .rules = RankTestRules() + When(KilledBy({0}), When(Not(Raised), TrainerFlagRules())) +
             ExitRules(),
});

bool OnlyFollowed(const Finding& finding) { return finding.basis() != Finding::FIRST; }

bool HasStatus(const Finding& finding) { return finding.exits(0).exit().has_status(); }

void DescribeExitInLogs(Finding& finding) {
  if (!OnlyFollowed(finding)) return DescribeExit(finding);
  finding.set_summary("the log has only failures that follow from another");
}

Rules LoggedExitRules() {
  return {
      {"first_failure_elsewhere",
       {OnlyFollowed},
       {"give `analyze` the logs of all the job's machines. If NCCL reports an error of its own,\n"
        "NCCL_DEBUG=WARN prints the reason."},
       Retry::kUnknown},
      {"worker_lost",
       {Not(Raised), KilledBy({0}), Not(HasStatus)},
       {"the launcher does not know what ended it. Look for the out-of-memory killer in dmesg on\n"
        "that host, and for a crash at the end of the worker's own log."},
       Retry::kUnknown},
      {"traceback_elsewhere",
       {Not(Raised), KilledBy({0})},
       {"the log has no traceback of that rank's. Give `analyze` its standard error too."},
       Retry::kUnknown},
  };
}

const WordingRegistration kExitWordingOfLogs({
    .kinds = {Finding::RANK_EXITED},
    .has_facts = [](const Finding& finding) { return !finding.exits().empty(); },
    .describe = DescribeExitInLogs,
    .rules = LoggedExitRules() + ExitRules(),
    .source = Source::kLogs,
});

}  // namespace
}  // namespace rankwatch
