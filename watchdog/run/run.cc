#include "watchdog/run/run.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "watchdog/agent/control/placement.h"
#include "watchdog/base/files.h"
#include "watchdog/base/host.h"
#include "watchdog/base/printable.h"
#include "watchdog/coordinator/jobs.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/run/installation.h"
#include "watchdog/run/out_folder.h"
#include "watchdog/run/reporter.h"
#include "watchdog/run/resources.h"
#include "watchdog/trace/format.h"
#include "watchdog/transport/job_certificate.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

using Variables = std::map<std::string, std::string>;

// Fills in the job's name and that of its default folder, and returns what a first agent writes to
// job.json.
proto::JobFile NameJob(RunOptions& options, const std::string& agent_name,
                       std::string& folder_name) {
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
  folder_name = shared ? SafeName(job) : DatedName(agent_name);

  proto::JobFile file;
  file.set_job(job);
  file.set_attempt(placement.attempt);
  file.set_key(options.agent.key);
  file.set_address(options.coordinator.daemon + options.coordinator.listen);
  if (file.address().empty()) file.set_token(NewSecret());
  const CoordinatorFinder::Options& coordinator = options.coordinator;
  if (file.address().empty() && coordinator.networked) {
    file.set_certificate(ServerOfJob(file.token()).certificate);
  } else if (!coordinator.listen.empty() && WantsJobCertificate(coordinator.credentials)) {
    file.set_certificate(ServerOfJob(coordinator.credentials.token).certificate);
  }
  return file;
}

// In a team's folder, the first user's rankwatch-out is often closed to the second.
absl::StatusOr<OutFolder> EnterDefault(const std::string& name, const proto::JobFile& job,
                                       std::string& path) {
  path = fs::path("rankwatch-out") / name;
  absl::StatusOr<OutFolder> folder = OutFolder::Enter(path, job);
  if (!folder.ok()) {
    const fs::path own = fs::path(absl::StrCat("rankwatch-out-", geteuid())) / name;
    absl::StatusOr<OutFolder> other = OutFolder::Enter(own, job);
    if (!other.ok()) return folder;
    path = own;
    folder = std::move(other);
  }
  if (const fs::path rules = fs::path(path) / ".gitignore"; IsFree(rules)) {
    ReplaceFile(rules, "*\n").IgnoreError();
  }
  return folder;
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

int RunUnwatched(const RunOptions& options, Command& command, const absl::Status& why) {
  Say(absl::StrCat("the command runs unwatched, since ", why.message()));
  if (options.attach_to == 0) return Refuse(command.Become(options.command).message());
  std::printf("RANKWATCH_AGENT=%c", 0);
  return 0;
}

// Returns nothing if the status is to be the command's.
std::optional<int> Watch(RunOptions& options, Command& command) {
  if (const absl::Status status = CheckResources(); !status.ok()) {
    return RunUnwatched(options, command, status);
  }
  absl::StatusOr<Variables> variables = PreloadEnvironment();
  if (!variables.ok()) return RunUnwatched(options, command, variables.status());
  const std::string agent_name = absl::StrCat(HostName(), "-", getpid());
  std::string folder_name;
  const proto::JobFile job = NameJob(options, agent_name, folder_name);
  if (job.job().size() > Jobs::kMaxNameBytes) {
    return Refuse(absl::StrCat("--job may have at most ", Jobs::kMaxNameBytes, " bytes"));
  }
  absl::StatusOr<Journals> journals = Journals::Listen(job.attempt());
  if (!journals.ok()) return RunUnwatched(options, command, journals.status());

  // A wrong path is the user's to mend now. A full or slow disk is no reason to keep a job waiting.
  const bool chosen = !options.out.empty();
  absl::StatusOr<OutFolder> entered =
      chosen ? OutFolder::Enter(options.out, job) : EnterDefault(folder_name, job, options.out);
  OutFolder* const folder = entered.ok() ? &*entered : nullptr;
  auto trace = folder != nullptr ? NewTrace(options.out, agent_name) : entered.status();
  if (chosen && !trace.ok() && !absl::IsResourceExhausted(trace.status()) &&
      !absl::IsDeadlineExceeded(trace.status())) {
    return Refuse(absl::StrCat(trace.status().message(), "; choose another --out"));
  }
  if (folder != nullptr) options.agent.key = folder->job().key();
  if (folder != nullptr && !folder->has_locks()) {
    Say(absl::StrCat(options.out,
                     " is on a file system with no locks, so agents cannot share it; give each its "
                     "own --out, and all the same --coordinator or --listen"));
  }

  const bool only_observes = options.agent.stop_on.empty();
  (*variables)["RANKWATCH_AGENT"] = journals->address();
  (*variables)["RANKWATCH_INFER_KEYS"] = options.keys;
  (*variables)["RANKWATCH_DIGESTS"] = options.replicas;
  (*variables)["RANKWATCH_GATE"] = only_observes ? "async" : options.check;
  (*variables)["RANKWATCH_USE_GPU_EVENTS"] = options.gpu_events;
  (*variables)["RANKWATCH_ADD_ZEROS"] = options.repair ? "on" : "off";
  (*variables)["RANKWATCH_SAVE_TO"] = options.agent.rescue;
  (*variables)["RANKWATCH_SAVE_WITHIN_NS"] =
      absl::StrCat(absl::ToInt64Nanoseconds(options.agent.grace));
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
    Reporter reporter(options.out, entered);
    trace::Writer* const writer = trace.ok() ? trace->get() : nullptr;
    const Dial dial = [&](const Link::Wake& wake) { return finder.Dial(wake); };
    const proto::Report report =
        Agent(options.agent, command, *journals, dial, writer, reporter).Run();
    reporter.Finish(report, writer != nullptr ? writer->Close() : trace.status());
    if (!journals->restarted()) {
      finder.Linger(command);
      const bool found = report.stopped() || std::ranges::any_of(report.findings(), IsProof);
      return found && !only_observes ? std::optional(kFoundError) : std::nullopt;
    }
    journals->StartNextAttempt();
    Say(absl::StrCat("the launcher has restarted the ranks; the report so far moves to ",
                     (fs::path(options.out) / "previous").string()));
    if (folder == nullptr) continue;
    const absl::Status moved = folder->StartAttempt(journals->attempt());
    trace = moved.ok() ? NewTrace(options.out, agent_name) : moved;
  }
}

}  // namespace

int Run(RunOptions options) {
  Command command;
  if (options.attach_to == 0) {
    const absl::Status status = Command::CheckRunnable(options.command[0]);
    if (!status.ok()) return Refuse(status.message());
  }
  if (const std::optional<int> status = Watch(options, command)) return *status;
  command.EndAlike();
  return command.status().value_or(1);
}

}  // namespace rankwatch
