#include "tools/cli/run.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "proto/printable.h"
#include "tools/cli/console.h"
#include "tools/cli/flags.h"
#include "tools/cli/installation.h"
#include "tools/cli/out_folder.h"
#include "tools/cli/reporter.h"
#include "watchdog/agent/placement.h"
#include "watchdog/coordinator/jobs.h"
#include "watchdog/report/files.h"
#include "watchdog/trace/format.h"

namespace rankwatch::cli {
namespace {

namespace fs = std::filesystem;

using Variables = std::map<std::string, std::string>;

// Fills in the job's name and --out, and returns what a first agent writes to job.json.
proto::JobFile Place(RunOptions& options, const std::string& agent_name) {
  const Placement placement = FindPlacement(Variable, options.command);
  std::string& job = options.agent.job;
  const bool attached = options.attach_to != 0;
  const bool shared = !placement.job.empty() || (attached && !job.empty());
  options.coordinator.networked = shared || !job.empty() || !placement.allocation.empty();
  // An attached agent sees one worker, and cannot tell whether all of the others have an agent.
  options.agent.agents = placement.agents == 0 && attached && shared ? INT32_MAX : placement.agents;
  if (job.empty()) job = placement.job;
  if (job.empty()) {
    job = absl::StrCat(placement.allocation, placement.allocation.empty() ? "" : "-",
                       attached ? "python" : fs::path(options.command[0]).filename().string(), "@",
                       agent_name);
  }
  job = Printable(job);
  if (options.out.empty()) {
    options.out = fs::path("rankwatch-out") / (shared ? SafeName(job) : DatedName(agent_name));
  }

  proto::JobFile file;
  file.set_job(job);
  file.set_attempt(placement.attempt);
  file.set_key(options.agent.key);
  file.set_address(options.coordinator.daemon + options.coordinator.listen);
  if (file.address().empty()) file.set_token(NewSecret());
  return file;
}

absl::Status Start(const RunOptions& options, Command& command, const Variables& variables) {
  if (options.attach_to == 0) return command.Start(options.command, variables);
  const std::optional<ProcessId> process = ProcessId::Of(options.attach_to);
  if (!process) return absl::NotFoundError(absl::StrCat("there is no process ", options.attach_to));
  command.Adopt(*process);
  for (const auto& [name, value] : variables)
    std::printf("%s=%s%c", name.c_str(), value.c_str(), 0);
  return std::freopen("/dev/null", "w", stdout) != nullptr
             ? absl::OkStatus()
             : absl::ErrnoToStatus(errno, "cannot open /dev/null");
}

// Containers on several machines may have one name and one process id.
absl::StatusOr<std::unique_ptr<trace::Writer>> NewTrace(const fs::path& out,
                                                        const std::string& agent_name) {
  return trace::Writer::Create(
      out / "trace" /
      absl::StrCat(DatedName(agent_name), "-", NewSecret().substr(0, 6), trace::kExtension));
}

// Returns whether the launcher has started its ranks again, or else when it has ended.
bool AwaitRestart(Command& command, Journals& journals) {
  while (journals.restarts_left() && !journals.restarted() && !command.status()) {
    journals.Wait(absl::Seconds(1), {{command.signal_fd(), POLLIN}});
    command.HandleSignals();
    journals.Accept();
  }
  return journals.restarted();
}

}  // namespace

int Run(RunOptions options) {
  Command command;
  if (options.attach_to == 0) {
    const absl::Status status = Command::CheckRunnable(options.command[0]);
    if (!status.ok()) return Refuse(status.message());
  }
  absl::StatusOr<Variables> variables = PreloadEnvironment();
  if (!variables.ok()) return Refuse(variables.status().message());
  const std::string agent_name = absl::StrCat(HostName(), "-", getpid());
  const proto::JobFile job = Place(options, agent_name);
  if (job.job().size() > Jobs::kMaxNameBytes) {
    return Refuse(absl::StrCat("--job may have at most ", Jobs::kMaxNameBytes, " bytes"));
  }
  absl::StatusOr<Journals> journals = Journals::Listen(job.attempt());
  if (!journals.ok()) return Refuse(journals.status().message());

  // A wrong path is the user's to mend now. A full or slow disk is no reason to keep a job waiting.
  absl::StatusOr<OutFolder> entered = OutFolder::Enter(options.out, job);
  OutFolder* const folder = entered.ok() ? &*entered : nullptr;
  auto trace = folder != nullptr ? NewTrace(options.out, agent_name) : entered.status();
  if (!trace.ok() && !absl::IsResourceExhausted(trace.status()) &&
      !absl::IsDeadlineExceeded(trace.status())) {
    return Refuse(absl::StrCat(trace.status().message(), "; choose another --out"));
  }
  if (folder != nullptr) options.agent.key = folder->job().key();

  const bool only_observes = options.agent.stop_on.empty();
  (*variables)["RANKWATCH_AGENT"] = journals->address();
  (*variables)["RANKWATCH_INFER_KEYS"] = options.keys;
  (*variables)["RANKWATCH_GATE"] = only_observes ? "async" : options.check;
  (*variables)["RANKWATCH_USE_GPU_EVENTS"] = options.gpu_events;
  if (const absl::Status status = Start(options, command, *variables); !status.ok()) {
    return Refuse(status.message());
  }

  // libdw would download debug information, and keep the report waiting.
  unsetenv("DEBUGINFOD_URLS");

  // gRPC starts while the command does. Nothing from here on may keep the job from running.
  CoordinatorFinder finder(options.coordinator, folder);
  options.agent.py_spy = Prefix() / "lib/rankwatch/py-spy";
  options.agent.tells_before_stop = options.attach_to != 0;
  while (true) {
    Reporter reporter(options.out, folder);
    trace::Writer* const writer = trace.ok() ? trace->get() : nullptr;
    const Dial dial = [&](const Link::Wake& wake) { return finder.Dial(wake); };
    const proto::Report report =
        Agent(options.agent, command, *journals, dial, writer, reporter).Run();
    reporter.Finish(report, writer != nullptr ? writer->Close() : trace.status());
    if (!AwaitRestart(command, *journals)) {
      finder.Linger(command);
      return HasError(report) && !only_observes ? kFoundError : command.status().value_or(1);
    }
    journals->StartNextAttempt();
    Say(absl::StrCat("the launcher has restarted the ranks; the report so far moves to ",
                     (fs::path(options.out) / "previous").string()));
    if (folder == nullptr) continue;
    const absl::Status moved = folder->StartAttempt(journals->attempt());
    trace = moved.ok() ? NewTrace(options.out, agent_name) : moved;
  }
}

}  // namespace rankwatch::cli
