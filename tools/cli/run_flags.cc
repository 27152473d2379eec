#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "watchdog/base/host.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/run/run.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch::cli {
namespace {

using proto::Finding;

absl::Status ParseStopOn(const std::string& text, std::set<Finding::Kind>& kinds) {
  std::set<Finding::Kind> all;
  for (const KindTraits& traits : kKinds) all.insert(traits.kind);
  kinds = text == "errors" ? all : std::set<Finding::Kind>();
  if (text == "errors" || text == "none") return absl::OkStatus();
  for (const std::string_view word : absl::StrSplit(text, ',')) {
    Finding::Kind kind = Finding::UNKNOWN_KIND;
    Finding::Kind_Parse(absl::AsciiStrToUpper(absl::StripAsciiWhitespace(word)), &kind);
    if (!all.contains(kind)) {
      const auto name = [](std::string* out, Finding::Kind k) { *out += Finding::Kind_Name(k); };
      return absl::InvalidArgumentError(absl::StrCat("errors, none or a list of kinds, since '",
                                                     word, "' is none of ",
                                                     absl::StrJoin(all, ", ", name)));
    }
    kinds.insert(kind);
  }
  return absl::OkStatus();
}

// A kind that is named, and would never be an error by itself, is meant to stop the job.
std::set<Finding::Kind> Escalated(std::set<Finding::Kind> named, bool has_timeout) {
  std::erase_if(named, [&](Finding::Kind kind) {
    const KindTraits::Error error = TraitsOf(kind).error;
    return error == KindTraits::kAtOnce || (error == KindTraits::kAfterTimeout && has_timeout);
  });
  return named;
}

class RunFlags {
 public:
  void AddTo(CLI::App& command) {
    AddFlag(command, "--out", options_.out, "DIR",
            "Where the report and trace go; by default a folder under rankwatch-out/");
    AddChoiceFlag(
        command, "--check", options_.check, {"step", "op", "async"},
        "When a rank waits for its calls to be verified: before each update, before each call, "
        "or never");
    AddChoiceFlag(
        command, "--keys", options_.keys, {"on", "warn", "off"},
        "Whether keys inferred from PyTorch code can stop a job, only warn, or are not looked "
        "for");
    AddChoiceFlag(command, "--replicas", options_.replicas, {"on", "off"},
                  "Whether digests of the weights and the inputs are compared between ranks");
    AddFlag(command, "--stop-on", "errors|none|KIND,...", "errors",
            "Which errors stop the job; with none, no rank is ever held or signalled",
            [this](const std::string& text) {
              names_kinds_ = text != "errors";
              return ParseStopOn(text, options_.agent.stop_on);
            });
    AddFlag(command, "--stall-after", "TIME", "30s",
            "How long ranks may wait before a warning with stacks",
            TimeAboveZero(options_.agent.stall_after));
    AddFlag(command, "--timeout", "TIME", "off",
            "How long ranks may wait before the job is stopped", [this](const std::string& text) {
              return TimeOrZero(options_.agent.timeout)(text == "off" ? "0" : text);
            });
    AddFlag(command, "--grace", "TIME", "30s",
            "How long a checkpoint that is being written, or a rescue, may delay a stop",
            TimeOrZero(options_.agent.grace));
    AddSwitch(command, "--repair", options_.repair,
              "Add zeros for the keys and gradients that a rank lacks, so that the job goes on");
    AddFlag(command, "--rescue", options_.agent.rescue, "DIR",
            "Save the weights and optimizers of the last good step here before ranks are ended");
    AddChoiceFlag(command, "--gpu-events", options_.gpu_events, {"on", "off"},
                  "Whether CUDA events follow each NCCL call on its GPU");
    AddFlag(command, "--job", options_.agent.job, "NAME",
            "The job's name, the same for all its agents; by default it is the launcher's");
    AddAddressFlag(command, "--coordinator", options_.coordinator.daemon,
                   "A running `rankwatch coordinator`; by default the job's first agent is one");
    AddAddressFlag(
        command, "--listen", options_.coordinator.listen,
        "With no daemon and no shared --out: the agent that can listen here is the coordinator, "
        "and the others connect to it");
    secrets_.AddTo(command, SecretFlags::End::kClient);
  }

  absl::StatusOr<RunOptions> Check() {
    Agent::Options& agent = options_.agent;
    if (absl::Status status = CheckCoordinator(); !status.ok()) return status;
    if (absl::Status status = CheckRescue(); !status.ok()) return status;
    if (names_kinds_)
      agent.escalated = Escalated(agent.stop_on, agent.timeout > absl::ZeroDuration());
    return options_;
  }

 private:
  // A folder that cannot be written is better known now than when the job has failed.
  absl::Status CheckRescue() {
    std::string& folder = options_.agent.rescue;
    if (folder.empty()) return absl::OkStatus();
    if (options_.agent.grace == absl::ZeroDuration()) {
      return absl::InvalidArgumentError(
          "--rescue needs time to save in, so give a --grace above 0");
    }
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error || access(folder.c_str(), W_OK | X_OK) != 0) {
      return absl::ErrnoToStatus(error ? error.value() : errno,
                                 "--rescue cannot write to " + folder);
    }
    folder = std::filesystem::absolute(folder, error);
    return absl::OkStatus();
  }

  absl::Status CheckCoordinator() {
    auto& [daemon, listen, credentials, networked] = options_.coordinator;
    if (daemon.empty() && listen.empty()) return absl::OkStatus();
    if (!daemon.empty() && !listen.empty()) {
      return absl::InvalidArgumentError("give --coordinator or --listen, not both");
    }
    const absl::StatusOr<Credentials> read = secrets_.ReadCredentials();
    if (!read.ok()) return read.status();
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
  bool names_kinds_ = false;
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
