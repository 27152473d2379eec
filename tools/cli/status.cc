#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <set>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "watchdog/agent/control/process_table.h"
#include "watchdog/agent/sites.h"
#include "watchdog/base/files.h"
#include "watchdog/base/printable.h"
#include "watchdog/inspect/jobs.h"
#include "watchdog/report/files.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/report/layout/places_text.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/run/out_folder.h"
#include "watchdog/transport/job_certificate.h"
#include "watchdog/transport/status_call.h"

namespace rankwatch::cli {
namespace {

using proto::Finding;

constexpr absl::Duration kWatchInterval = absl::Seconds(2);
constexpr absl::Duration kStacksTime = absl::Seconds(20), kStacksInterval = absl::Milliseconds(100);

struct StatusFlags {
  std::string job;
  std::string coordinator = std::string(kDefaultAddress);
  SecretFlags secrets;
  bool watch = false, json = false, stacks = false;
};

// Native sites are looked up where the job's files are, which a login node usually sees too.
void Resolve(proto::JobStatus& status) {
  std::vector<proto::Site*> sites;
  for (proto::ShownWait& wait : *status.mutable_whereabouts()->mutable_waits()) {
    sites.push_back(wait.mutable_call()->mutable_site());
  }
  for (proto::Place& place : *status.mutable_whereabouts()->mutable_places()) {
    if (place.has_last_call()) sites.push_back(place.mutable_last_call()->mutable_site());
  }
  ResolveSites(sites);
}

absl::StatusOr<proto::StatusReply> Ask(const std::string& address, const Credentials& credentials,
                                       proto::StatusRequest request) {
  for (const absl::Time deadline = absl::Now() + kStacksTime; true;
       absl::SleepFor(kStacksInterval)) {
    absl::StatusOr<proto::StatusReply> reply = CallStatus(address, credentials, request);
    if (absl::IsUnavailable(reply.status())) {
      return absl::UnavailableError(
          address.starts_with("unix")
              ? "the job's coordinator is reached only from the machine that the job runs on; run "
                "this there"
              : absl::StrCat("no coordinator answers at ", address,
                             "; name one with --coordinator, or give a run's --out folder (",
                             reply.status().message(), ")"));
    }
    if (!reply.ok()) return reply;
    const auto pending = std::ranges::find_if(
        reply->jobs(), [](const auto& job) { return job.whereabouts().stacks_pending(); });
    if (pending == reply->jobs().end() || absl::Now() >= deadline) return reply;
    if (request.stacks_since_ns() == 0) request.set_stacks_since_ns(pending->job_time_ns());
  }
}

// A job that has ended has only its report, and no agents.
absl::StatusOr<proto::StatusReply> Ended(const std::string& folder) {
  absl::StatusOr<proto::Report> report = ReadReport(folder);
  if (!report.ok()) return report.status();
  proto::StatusReply reply;
  proto::JobStatus& job = *reply.add_jobs();
  job.set_job(report->job());
  job.set_attempt(report->attempt());
  job.set_ranks_seen(report->ranks_seen());
  job.set_world_size(report->world_size());
  job.set_operations_checked(report->operations_checked());
  *job.mutable_report() = *std::move(report);
  return reply;
}

absl::StatusOr<proto::StatusReply> Look(const StatusFlags& flags) {
  absl::StatusOr<Credentials> credentials = flags.secrets.ReadCredentials();
  if (!credentials.ok()) return credentials.status();
  proto::StatusRequest request;
  request.set_stacks(flags.stacks);
  const auto holds = [&](const OwnFile& file) {
    return !flags.job.empty() && file.IsIn(flags.job);
  };
  if (!holds(kJobFile) && !holds(kReportJson)) {
    // Another user's files cannot be told from anyone's.
    const std::string name = absl::StrCat(flags.job, "/", kJobFile.name);
    if (!flags.job.empty() && access(name.c_str(), R_OK) != 0 && errno == EACCES) {
      return absl::ErrnoToStatus(errno, "cannot read " + name);
    }
    const absl::StatusOr<std::string> key = flags.secrets.ReadJobKey();
    if (!key.ok()) return key.status();
    request.set_job(Printable(flags.job));
    request.set_key(*key);
    auto reply = Ask(flags.coordinator, *credentials, request);
    if (!absl::IsUnavailable(reply.status()) || !WantsJobCertificate(*credentials)) return reply;
    // It may be an agent that was given --listen.
    auto again = Ask(flags.coordinator, ClientOfJob(credentials->token), request);
    return absl::IsUnavailable(again.status()) ? reply : again;
  }

  bool live = false;
  const absl::StatusOr<proto::JobFile> file = OutFolder::Inspect(flags.job, live);
  if (!live && holds(kReportJson)) return Ended(flags.job);
  if (!file.ok()) return file.status();
  if (file->address().empty())
    return absl::UnavailableError("the job has no coordinator yet; try again in a moment");
  request.set_job(file->job());
  request.set_key(file->key());
  if (!file->token().empty()) *credentials = {file->token()};
  if (!file->certificate().empty()) *credentials = Pinned(credentials->token, file->certificate());
  auto reply = Ask(file->address(), *credentials, request);
  return absl::IsNotFound(reply.status()) && holds(kReportJson) ? Ended(flags.job) : reply;
}

// Each agent keeps its folder's job.json open.
std::set<std::string> FoldersOfRuns() {
  std::set<std::string> folders;
  for (const pid_t pid : inspect::UsersProcesses()) {
    const std::optional<ProcessId> process = ProcessId::Of(pid);
    if (!process || ReadFile(absl::StrCat("/proc/", pid, "/comm")).value_or("") != "rankwatch\n")
      continue;
    for (const auto& [descriptor, path] : process->OpenFiles()) {
      if (path.ends_with(kJobFile.name)) folders.insert(std::filesystem::path(path).parent_path());
    }
  }
  return folders;
}

// The daemon's jobs, if there is one, and the user's runs on this machine, each named by its
// folder.
absl::StatusOr<proto::StatusReply> LookAround(StatusFlags flags) {
  absl::StatusOr<proto::StatusReply> all = Look(flags);
  if (absl::IsUnavailable(all.status())) all = proto::StatusReply();
  if (!all.ok()) return all;
  for (const std::string& folder : FoldersOfRuns()) {
    flags.job = folder;
    absl::StatusOr<proto::StatusReply> run = Look(flags);
    if (!run.ok() || run->jobs().empty() || run->jobs(0).agents() == 0) continue;
    proto::JobStatus& job = *run->mutable_jobs(0);
    if (absl::c_any_of(all->jobs(), [&](const auto& listed) { return listed.job() == job.job(); }))
      continue;
    job.set_job(Printable(folder));
    job.clear_report();
    job.clear_whereabouts();
    *all->add_jobs() = job;
  }
  return all;
}

std::string Headline(const Finding& finding) {
  return absl::StrCat(finding.severity() == Finding::ERROR ? "error: " : "warning: ",
                      finding.summary().empty() ? Finding::Kind_Name(finding.kind())
                                                : Printable(finding.summary()));
}

std::string RenderList(const proto::StatusReply& reply) {
  if (reply.jobs().empty()) return "No job is running.\n";
  int width = 3;
  for (const auto& job : reply.jobs()) width = std::max<int>(width, Printable(job.job()).size());
  constexpr char kRow[] = "%-*s  %7s  %13s  %6s  %13s  %9s  %12s  %s\n";
  std::string text = absl::StrFormat(kRow, width, "job", "attempt", "ranks", "agents",
                                     "calls checked", "running", "longest wait", "finding");
  for (const proto::JobStatus& job : reply.jobs()) {
    absl::StrAppendFormat(
        &text, kRow, width, Printable(job.job()), absl::StrCat(job.attempt()),
        absl::StrCat(job.ranks_seen(), " of ", job.world_size()), absl::StrCat(job.agents()),
        absl::StrCat(job.operations_checked()), TimePhrase(job.seconds()),
        job.longest_wait_seconds() < 1 ? "-" : TimePhrase(job.longest_wait_seconds()),
        job.has_finding() ? Headline(job.finding()) : "-");
  }
  return text;
}

std::string RenderJob(const proto::JobStatus& job, Colour colour) {
  if (job.agents() == 0) return "The job has ended.\n\n" + RenderText(job.report(), colour);
  std::string text = absl::StrCat(
      "Job ", Printable(job.job()),
      job.attempt() > 0 ? absl::StrCat(", after ", Count(job.attempt(), "restart")) : "", ": ",
      job.ranks_seen(), " of ", Count(job.world_size(), "rank"), " under ",
      Count(job.agents(), "agent"), ", with ", Count(job.operations_checked(), "call"),
      " checked in ", TimePhrase(job.seconds()), ".\n\n",
      RenderRankPlaces(job.whereabouts(), colour));
  for (const Finding& finding : job.report().findings()) {
    absl::StrAppend(&text, Headline(finding), finding.resolved() ? " (resolved)\n" : "\n");
  }
  return text;
}

int Status(const StatusFlags& flags) {
  if (flags.stacks && flags.job.empty()) return Refuse("--stacks needs a job, or its --out folder");
  for (bool first = true; true; first = false, absl::SleepFor(kWatchInterval)) {
    absl::StatusOr<proto::StatusReply> reply =
        flags.job.empty() && flags.coordinator == kDefaultAddress ? LookAround(flags) : Look(flags);
    if (!first && absl::IsNotFound(reply.status())) {
      Say("the job has ended");
      return 0;
    }
    if (!reply.ok() && (first || !absl::IsUnavailable(reply.status()))) {
      return Refuse(reply.status().message());
    }
    if (!reply.ok()) {
      Say(reply.status().message());
      continue;
    }
    std::string text = flags.job.empty() ? RenderList(*reply) : "";
    for (proto::JobStatus& job : *reply->mutable_jobs()) {
      if (job.has_whereabouts()) Resolve(job);
      if (job.has_report()) text += RenderJob(job, ColourFor(STDOUT_FILENO));
    }
    if (flags.watch && !flags.json)
      text.insert(0, isatty(STDOUT_FILENO) != 0 ? "\033[H\033[J" : first ? "" : "\n");
    std::fputs(flags.json ? ToJson(*reply).c_str() : text.c_str(), stdout);
    std::fflush(stdout);
    const bool ended = !flags.job.empty() && !reply->jobs().empty() && reply->jobs(0).agents() == 0;
    if (!flags.watch || ended) return 0;
  }
}

}  // namespace

void AddStatus(CLI::App& app, int& status) {
  const auto flags = std::make_shared<StatusFlags>();
  CLI::App& command = *app.add_subcommand("status", "List jobs, or show where a job's ranks are");
  command.footer("Example: rankwatch status rankwatch-out/slurm-4242_0 --stacks");
  command.add_option("job", flags->job, "A job's name, or its --out folder");
  command.add_flag("--watch", flags->watch, "Show it again every two seconds, until the job ends");
  command.add_flag("--json", flags->json, "Print the StatusReply message as JSON");
  command.add_flag("--stacks", flags->stacks, "Add the ranks' stacks, with equal ones merged");
  AddAddressFlag(command, "--coordinator", flags->coordinator, "The daemon to ask");
  flags->secrets.AddTo(command, SecretFlags::End::kClient);
  command.callback([flags, &status] { status = Status(*flags); });
}

}  // namespace rankwatch::cli
