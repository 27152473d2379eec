#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/flags.h"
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

absl::Status CheckChoice(std::string_view flag, const std::string& value,
                         const std::vector<std::string>& choices) {
  if (absl::c_linear_search(choices, value)) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat(
      flag, ": '", value, "' is not ", absl::StrJoin(choices.begin(), choices.end() - 1, ", "),
      " or ", choices.back()));
}

class RunFlags {
 public:
  void AddTo(CLI::App& command) {
    AddFlag(command, "--out", options_.out, "DIR",
            "Where the report and trace go; by default a folder under rankwatch-out/");
    AddFlag(command, "--check", options_.check, "step|op|async",
            "When a rank waits for its calls to be verified: before each update, before each call, "
            "or never");
    AddFlag(command, "--keys", options_.keys, "on|warn|off",
            "Whether keys inferred from PyTorch code can stop a job, only warn, or are not looked "
            "for");
    AddFlag(command, "--stop-on", stop_on_, "errors|none|KIND,...",
            "Which errors stop the job; with none, no rank is ever held or signalled");
    AddFlag(command, "--stall-after", stall_after_, "TIME",
            "How long ranks may wait before a warning with stacks");
    AddFlag(command, "--timeout", timeout_, "TIME",
            "How long ranks may wait before the job is stopped");
    AddFlag(command, "--grace", grace_, "TIME",
            "How long a checkpoint that is being written may delay a stop");
    AddFlag(command, "--gpu-events", options_.gpu_events, "on|off",
            "Whether CUDA events follow each NCCL call on its GPU");
    AddFlag(command, "--job", options_.agent.job, "NAME",
            "The job's name, the same for all its agents; by default it is the launcher's");
    AddFlag(command, "--coordinator", options_.coordinator.daemon, "HOST:PORT",
            "A running `rankwatch coordinator`; by default the job's first agent is one");
    AddFlag(
        command, "--listen", options_.coordinator.listen, "HOST:PORT",
        "With no daemon and no shared --out: the agent that can listen here is the coordinator, "
        "and the others connect to it");
    secrets_.AddTo(command, SecretFlags::End::kClient);
  }

  absl::StatusOr<RunOptions> Check() {
    Agent::Options& agent = options_.agent;
    const auto kinds = ParseStopOn(stop_on_);
    absl::Status status = CheckChoice("--check", options_.check, {"step", "op", "async"});
    status.Update(CheckChoice("--keys", options_.keys, {"on", "warn", "off"}));
    status.Update(CheckChoice("--gpu-events", options_.gpu_events, {"on", "off"}));
    status.Update(kinds.status());
    status.Update(ParseTime("--stall-after", stall_after_, false, agent.stall_after));
    status.Update(ParseTime("--timeout", timeout_ == "off" ? "0" : timeout_, true, agent.timeout));
    status.Update(ParseTime("--grace", grace_, true, agent.grace));
    status.Update(CheckCoordinator());
    if (!status.ok()) return status;
    agent.stop_on = *kinds;
    if (stop_on_ != "errors") {
      agent.escalated = Escalated(*kinds, agent.timeout > absl::ZeroDuration());
    }
    return options_;
  }

 private:
  absl::Status CheckCoordinator() {
    auto& [daemon, listen, credentials, networked] = options_.coordinator;
    if (daemon.empty() && listen.empty()) return absl::OkStatus();
    if (!daemon.empty() && !listen.empty()) {
      return absl::InvalidArgumentError("give --coordinator or --listen, not both");
    }
    const absl::StatusOr<Credentials> read = secrets_.ReadCredentials();
    absl::Status status =
        CheckAddress(daemon.empty() ? "--listen" : "--coordinator", daemon + listen);
    status.Update(read.status());
    if (!status.ok()) return status;
    credentials = *read;
    if (!listen.empty()) {
      return IsLoopback(listen) || !credentials.token.empty()
                 ? absl::OkStatus()
                 : absl::InvalidArgumentError("--listen needs --token-file or RANKWATCH_TOKEN");
    }
    const absl::StatusOr<std::string> key = secrets_.ReadJobKey();
    options_.agent.key = key.value_or("");
    return key.status();
  }

  RunOptions options_;
  SecretFlags secrets_;
  std::string stop_on_ = "errors";
  std::string stall_after_ = "30s";
  std::string timeout_ = "off";
  std::string grace_ = "30s";
};

int CheckAndRun(RunFlags& flags, std::vector<std::string> words) {
  if (!words.empty() && words[0] == "--") {
    words.erase(words.begin());
  } else if (!words.empty() && words[0].starts_with('-')) {
    return Refuse(absl::StrCat("unknown flag ", words[0], "; see `rankwatch run --help`"));
  }
  if (words.empty()) return Refuse("no command to run; try `rankwatch run -- torchrun train.py`");
  absl::StatusOr<RunOptions> options = flags.Check();
  if (!options.ok()) return Refuse(options.status().message());
  options->command = std::move(words);
  return Run(*std::move(options));
}

int CheckAndAttach(RunFlags& flags, pid_t process) {
  absl::StatusOr<RunOptions> options = flags.Check();
  if (!options.ok()) return Refuse(options.status().message());
  // Ray and submitit copy the variable to machines that its agent is not on.
  if (const std::string agent = Variable("RANKWATCH_AGENT"); Journals::Answers(agent)) {
    std::printf("RANKWATCH_AGENT=%s%c", agent.c_str(), 0);
    return 0;
  }
  // The agent must outlive the process, and must not get the signals that are meant for it.
  if (daemon(/*nochdir=*/1, /*noclose=*/1) != 0) {
    return Refuse(absl::ErrnoToStatus(errno, "cannot start an agent").message());
  }
  options->attach_to = process;
  return Run(*std::move(options));
}

}  // namespace

void AddRun(CLI::App& app, int& status) {
  const auto flags = std::make_shared<RunFlags>();
  CLI::App& run =
      *app.add_subcommand("run", "Run a job, explain why it hangs, and stop it on proof");
  run.footer("Example: rankwatch run -- rankwatch-train --ranks=4 --reduce=per-key");
  flags->AddTo(run);
  // As a positional option, CLI11 would split an argument such as [a,b] into a list.
  run.prefix_command();
  run.usage("Usage: rankwatch run [OPTIONS] -- COMMAND...");
  run.callback([flags, &run, &status] { status = CheckAndRun(*flags, run.remaining()); });
}

// Only for rankwatch.init(), and so not listed.
void AddAttach(CLI::App& app, int& status) {
  const auto flags = std::make_shared<RunFlags>();
  const auto process = std::make_shared<pid_t>();
  CLI::App& attach =
      *app.add_subcommand("attach", "Start an agent for a Python process")->group("");
  attach.footer("rankwatch.init() runs this. Example: rankwatch attach --pid=4242 --out=out");
  attach.add_option("--pid", *process)->required()->check(CLI::PositiveNumber);
  flags->AddTo(attach);
  attach.callback([flags, process, &status] { status = CheckAndAttach(*flags, *process); });
}

}  // namespace rankwatch::cli
