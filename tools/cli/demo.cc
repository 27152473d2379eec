#include <sys/wait.h>
#include <unistd.h>

#include <cstdio>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tools/cli/commands.h"
#include "watchdog/base/child.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/run/installation.h"

namespace rankwatch::cli {
namespace {

// Runs the trainer under `rankwatch run`, and returns its exit status, or -1.
int Act(std::string_view story, std::string_view run, std::string_view flags) {
  const std::string line = absl::StrCat("rankwatch ", run, " -- rankwatch-train --ranks=4 ", flags);
  std::vector<std::string> words = absl::StrSplit(line, ' ');
  for (std::string& word : words) {
    if (word.starts_with("rankwatch")) word = Prefix() / "bin" / word;
  }
  std::fputs(absl::StrCat("\n", story, "\n\n$ ", line, "\n").c_str(), stdout);
  std::fflush(stdout);
  const absl::StatusOr<pid_t> child = StartChild(words, environ);
  int status = 0;
  const bool ran = child.ok() && waitpid(*child, &status, 0) == *child;
  return ran && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

int Demo() {
  if (Act("1. The bug. Four ranks train a detector, and each logged value has its own all-reduce.\n"
          "   Sooner or later one rank's batch has no ground truth, and so two values fewer.",
          "run", "--reduce=per-key") != kFoundError) {
    Say("the demo failed: the first run should have been stopped");
    return 1;
  }
  if (Act("2. The repair. The same job goes on, since a rank adds zeros for the values that it "
          "lacks.",
          "run --repair", "--reduce=per-key --steps=600") != 0 ||
      Act("3. The fix. The same job, with one all-reduce that tolerates missing keys.", "run",
          "--reduce=present") != 0) {
    Say("the demo failed: the last run should have trained to the end");
    return 1;
  }
  return 0;
}

}  // namespace

void AddDemo(CLI::App& app, int& status) {
  app.add_subcommand("demo", "Show the missing-loss-key hang being caught, repaired, and fixed")
      ->footer("Example: rankwatch demo")
      ->callback([&status] { status = Demo(); });
}

}  // namespace rankwatch::cli
