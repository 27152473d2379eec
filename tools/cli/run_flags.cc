#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tools/cli/address.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/run.h"

namespace rankwatch::cli {
namespace {

using proto::Finding;

absl::StatusOr<std::set<Finding::Kind>> ParseStopOn(const std::string& text) {
  std::set<Finding::Kind> all, chosen;
  for (int kind = Finding::Kind_MIN + 1; kind <= Finding::Kind_MAX; ++kind) {
    all.insert(static_cast<Finding::Kind>(kind));
  }
  if (text == "errors") return all;
  if (text == "none") return chosen;
  for (const std::string_view word : absl::StrSplit(text, ',')) {
    Finding::Kind kind = Finding::UNKNOWN_KIND;
    Finding::Kind_Parse(absl::AsciiStrToUpper(absl::StripAsciiWhitespace(word)), &kind);
    if (!all.contains(kind)) {
      const auto name = [](std::string* out, Finding::Kind k) { *out += Finding::Kind_Name(k); };
      return absl::InvalidArgumentError(absl::StrCat("--stop-on: '", word,
                                                     "' is not errors, none or one of ",
                                                     absl::StrJoin(all, ", ", name)));
    }
    chosen.insert(kind);
  }
  return chosen;
}

// Takes a number of seconds too.
absl::Status ParseTime(std::string_view flag, const std::string& text, bool may_be_zero,
                       absl::Duration& time) {
  const bool parsed = absl::ParseDuration(text, &time) || absl::ParseDuration(text + "s", &time);
  const absl::Duration least = may_be_zero ? absl::ZeroDuration() : absl::Milliseconds(1);
  if (parsed && time >= least && time <= absl::Hours(24 * 365)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(flag, ": '", text, "' is not a time",
                                                 may_be_zero ? "" : " above zero",
                                                 ", such as 30s, 10m or 1h30m"));
}

// A kind that is named, and would never be an error by itself, is meant to stop the job.
std::set<Finding::Kind> Escalated(const std::set<Finding::Kind>& named, bool has_timeout) {
  std::set<Finding::Kind> escalated;
  for (const Finding::Kind kind : named) {
    const bool timed = kind == Finding::STALL || kind == Finding::STUCK_COLLECTIVE ||
                       kind == Finding::LOST_CONTACT;
    if (timed ? !has_timeout : kind > Finding::RANK_EXITED) escalated.insert(kind);
  }
  return escalated;
}

struct RunFlags {
  RunOptions options;
  std::string stop_on = "errors";
  std::string stall_after = "30s";
  std::string timeout = "off";
  std::string grace = "30s";

  // CLI11 would pass over a bad value that came from a variable, so values are checked here.
  int CheckAndRun(std::vector<std::string> words) {
    if (!words.empty() && words[0] == "--") {
      words.erase(words.begin());
    } else if (!words.empty() && words[0].starts_with('-')) {
      return Refuse(absl::StrCat("unknown flag ", words[0], "; see `rankwatch run --help`"));
    }
    options.command = std::move(words);
    if (options.command.empty()) {
      return Refuse("no command to run; try `rankwatch run -- torchrun train.py`");
    }
    if (options.check != "step" && options.check != "op" && options.check != "async") {
      return Refuse(absl::StrCat("--check: '", options.check, "' is not step, op or async"));
    }
    if (options.keys != "on" && options.keys != "warn" && options.keys != "off") {
      return Refuse(absl::StrCat("--keys: '", options.keys, "' is not on, warn or off"));
    }
    if (!options.coordinator.empty() && !CheckAddress(options.coordinator).empty()) {
      return Refuse("--coordinator: " + CheckAddress(options.coordinator));
    }
    const auto kinds = ParseStopOn(stop_on);
    if (!kinds.ok()) return Refuse(kinds.status().message());
    if (options.gpu_events != "on" && options.gpu_events != "off") {
      return Refuse(absl::StrCat("--gpu-events: '", options.gpu_events, "' is not on or off"));
    }
    Agent::Options& agent = options.agent;
    absl::Status status = ParseTime("--stall-after", stall_after, false, agent.stall_after);
    status.Update(ParseTime("--timeout", timeout == "off" ? "0" : timeout, true, agent.timeout));
    status.Update(ParseTime("--grace", grace, true, agent.grace));
    if (!status.ok()) return Refuse(status.message());
    agent.stop_on = *kinds;
    if (stop_on != "errors")
      agent.escalated = Escalated(*kinds, agent.timeout > absl::ZeroDuration());
    return Run(options);
  }
};

}  // namespace

void AddRun(CLI::App& app, int& status) {
  const auto flags = std::make_shared<RunFlags>();
  CLI::App& run =
      *app.add_subcommand("run", "Run a job, explain why it hangs, and stop it on proof");
  run.footer("Example: rankwatch run -- rankwatch-train --ranks=4 --reduce=per-key");
  const auto add = [&](const char* name, std::string& value, const char* type, const char* variable,
                       const char* help) {
    run.add_option(name, value, help)->type_name(type)->envname(variable)->capture_default_str();
  };
  add("--out", flags->options.out, "DIR", "RANKWATCH_OUT",
      "Where the report and trace go; by default a new folder under rankwatch-out/");
  add("--check", flags->options.check, "step|op|async", "RANKWATCH_CHECK",
      "When a rank waits for its calls to be verified: before each update, before each call, or "
      "never");
  add("--keys", flags->options.keys, "on|warn|off", "RANKWATCH_KEYS",
      "Whether keys inferred from PyTorch code can stop a job, only warn, or are not looked for");
  add("--stop-on", flags->stop_on, "errors|none|KIND,...", "RANKWATCH_STOP_ON",
      "Which errors stop the job; with none, no rank is ever held or signalled");
  add("--stall-after", flags->stall_after, "TIME", "RANKWATCH_STALL_AFTER",
      "How long ranks may wait before a warning with stacks");
  add("--timeout", flags->timeout, "TIME", "RANKWATCH_TIMEOUT",
      "How long ranks may wait before the job is stopped");
  add("--grace", flags->grace, "TIME", "RANKWATCH_GRACE",
      "How long a checkpoint that is being written may delay a stop");
  add("--gpu-events", flags->options.gpu_events, "on|off", "RANKWATCH_GPU_EVENTS",
      "Whether CUDA events follow each NCCL call on its GPU");
  add("--coordinator", flags->options.coordinator, "HOST:PORT", "RANKWATCH_COORDINATOR",
      "A running `rankwatch coordinator`; by default one runs inside this process");
  add("--job", flags->options.agent.job, "NAME", "RANKWATCH_JOB",
      "The job's name; agents that give one coordinator the same name watch one job");
  // As a positional option, CLI11 would split an argument such as [a,b] into a list.
  run.prefix_command();
  run.usage("Usage: rankwatch run [OPTIONS] -- COMMAND...");
  run.callback([flags, &run, &status] { status = flags->CheckAndRun(run.remaining()); });
}

}  // namespace rankwatch::cli
