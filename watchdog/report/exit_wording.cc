#include <csignal>
#include <string>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "watchdog/report/kinds.h"
#include "watchdog/report/phrases.h"

namespace rankwatch {
namespace {

std::string Advice(const proto::ShownExit& exit, bool everywhere) {
  if (absl::StrContainsIgnoreCase(exit.exception(), "out of memory")) {
    return "use a smaller batch, or cap the size of the largest samples.";
  }
  if (!exit.exception().empty()) {
    return everywhere ? "mend this error. It is the same on every rank, so no rank is to blame."
                      : "mend this error. The other ranks' errors only follow from it.";
  }
  switch (exit.exit().signal()) {
    case 0:
      return "every rank must make the same calls before it leaves. Agree on an early stop first:\n"
             "reduce a flag with max on every rank, and let all of them stop on it.";
    case SIGKILL:
      return "look for the out-of-memory killer in dmesg on that host, and for a memory limit in "
             "the\n"
             "scheduler's log. Fewer data loader workers need less memory.";
    case SIGBUS:
      return "a mapped file was cut short or had no room. Check the size of /dev/shm.";
    case SIGSEGV:
    case SIGABRT:
    case SIGILL:
    case SIGFPE:
      return "native code crashed. Look at the rank's last output; `ulimit -c unlimited` keeps a "
             "core\n"
             "file, and PYTHONFAULTHANDLER=1 prints Python's line.";
    default:
      return "find what sent the signal: a user, a scheduler, or a limit on the process.";
  }
}

}  // namespace

void ExplainExit(proto::Finding& finding) {
  proto::ShownExit exit = finding.exits(0);
  const bool everywhere = finding.culprits().empty();
  finding.set_advice(Advice(exit, everywhere));
  exit.set_exception(exit.exception().substr(0, exit.exception().find(':')));
  if (everywhere) exit.mutable_ranks()->Truncate(1);
  const bool well = exit.exception().empty() && exit.exit().signal() == 0;
  finding.set_summary(absl::StrCat(
      everywhere ? "every rank" : RanksPhrase(exit.ranks()), " ", EndPhrase(exit),
      well && !finding.waits().empty() ? " while its peers still had calls to make with it" : "",
      AtStep(finding)));
  if (well && !exit.exit().has_status() && exit.site().id() == 0) {
    finding.add_explanation("It ran no exit handler, so a signal or _exit ended it.");
  }
  if (finding.resolved()) finding.add_explanation("The job went on.");
}

}  // namespace rankwatch
