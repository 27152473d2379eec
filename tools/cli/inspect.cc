#include <unistd.h>

#include <cstdio>
#include <memory>
#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "tools/cli/commands.h"
#include "tools/cli/flags.h"
#include "watchdog/base/host.h"
#include "watchdog/base/printable.h"
#include "watchdog/inspect/inspection_files.h"
#include "watchdog/inspect/jobs.h"
#include "watchdog/inspect/sampling.h"
#include "watchdog/inspect/verdict.h"
#include "watchdog/report/files.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/run/installation.h"
#include "watchdog/run/previous.h"

namespace rankwatch::cli {
namespace {

struct InspectFlags {
  std::vector<pid_t> pids;
  std::string out;
  absl::Duration time;
};

std::string ShellWord(const std::string& text) {
  const bool plain = absl::c_all_of(
      text, [](char each) { return absl::ascii_isalnum(each) || absl::StrContains("/._-", each); });
  return plain ? text : absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

std::string PidsOf(const inspect::FoundJob& job) {
  return absl::StrJoin(job.ranks, " ", [](std::string* text, const auto& rank) {
    absl::StrAppend(text, rank.second);
  });
}

std::string AsRoot(const std::string& pids) {
  return absl::StrCat("sudo ", ShellWord(Prefix() / "bin/rankwatch"), " inspect ", pids);
}

int RefuseJobs(const InspectFlags& flags, const std::vector<inspect::FoundJob>& jobs) {
  for (const inspect::FoundJob& job : jobs) {
    Say(absl::StrCat("job ", job.name, ", with ", job.ranks.size(), " of ",
                     Count(job.world_size, "rank"), " here: rankwatch inspect ", PidsOf(job)));
  }
  if (!jobs.empty()) return Refuse("there are several jobs; choose one of the commands above");
  if (!absl::c_all_of(flags.pids, inspect::MayRead)) {
    return Refuse(absl::StrCat("found no rank, since this user may not read those processes; run `",
                               AsRoot(absl::StrJoin(flags.pids, " ")), "`"));
  }
  return Refuse(absl::StrCat(
      "found no rank ",
      flags.pids.empty() ? "among this user's processes" : "at or below those processes",
      ". A rank has PyTorch or NCCL loaded, and was started by torchrun, Slurm, mpirun, Ray, "
      "Lightning or torch.multiprocessing"));
}

absl::Status Store(const proto::Inspection& inspection, const proto::Report& report,
                   const std::string& out) {
  const absl::StatusOr<std::filesystem::path> path = inspect::WriteInspection(inspection, out);
  if (!path.ok()) return path.status();
  if (inspection.ranks_size() < inspection.world_size() && !inspection.one_machine()) {
    Say(absl::StrCat("wrote ", path->string(),
                     ". With those of the job's other machines beside it, run `rankwatch analyze ",
                     ShellWord(out), "`"));
    return absl::OkStatus();
  }
  const absl::Status moved = MoveToPrevious(Earlier::kReport, out);
  return moved.ok() ? WriteReportFiles(report, out) : moved;
}

int Inspect(const InspectFlags& flags) {
  const std::string py_spy = Prefix() / "lib/rankwatch/py-spy";
  absl::StatusOr<std::vector<inspect::FoundJob>> jobs = inspect::FindJobs(flags.pids, py_spy);
  if (!jobs.ok()) return Refuse(jobs.status().message());
  // Under srun --jobid, that job is meant.
  const auto of_this_step = [&](const inspect::FoundJob& job) {
    return job.slurm_job == Variable("SLURM_JOB_ID");
  };
  if (flags.pids.empty() && !Variable("SLURM_JOB_ID").empty() &&
      absl::c_any_of(*jobs, of_this_step))
    std::erase_if(*jobs, std::not_fn(of_this_step));
  if (jobs->size() != 1) return RefuseJobs(flags, *jobs);

  const inspect::FoundJob& job = jobs->front();
  proto::Inspection inspection = inspect::Watch(job, py_spy, flags.time);
  if (!absl::c_all_of(job.ranks, [](const auto& rank) { return inspect::MayRead(rank.second); })) {
    inspection.set_privileged_command(Printable(AsRoot(PidsOf(job))));
  }
  const proto::Report report = inspect::ReportOn(inspection);
  std::fputs(RenderText(report, ColourFor(STDOUT_FILENO)).c_str(), stdout);
  std::fflush(stdout);
  const absl::Status status =
      flags.out.empty() ? absl::OkStatus() : Store(inspection, report, flags.out);
  _exit(status.ok() ? 0 : Refuse(absl::StrCat(status.message(), "; choose another path")));
}

}  // namespace

void AddInspect(CLI::App& app, int& status) {
  const auto flags = std::make_shared<InspectFlags>();
  CLI::App& command =
      *app.add_subcommand("inspect", "Look at a running job that was started without rankwatch");
  command.footer("Example: rankwatch inspect 4242 --out=report");
  command.add_option("pid", flags->pids, "Processes that are ranks, or have ranks below them")
      ->check(CLI::PositiveNumber);
  command.add_option("--out", flags->out, "Where to write the report, and what this machine saw")
      ->type_name("DIR");
  AddFlag(command, "--for", "TIME", "2s",
          "How long to watch; give more than a step of the job takes", TimeAboveZero(flags->time));
  command.callback([flags, &status] { status = Inspect(*flags); });
}

}  // namespace rankwatch::cli
