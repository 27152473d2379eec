#include "tools/cli/run.h"

#include <unistd.h>

#include <filesystem>
#include <memory>
#include <set>

#include "absl/strings/str_cat.h"
#include "grpcpp/create_channel.h"
#include "proto/printable.h"
#include "tools/cli/console.h"
#include "tools/cli/installation.h"
#include "tools/cli/out_folder.h"
#include "watchdog/agent/agent.h"
#include "watchdog/analysis/analysis.h"
#include "watchdog/coordinator/server.h"
#include "watchdog/report/files.h"
#include "watchdog/report/phrases.h"
#include "watchdog/report/wording.h"
#include "watchdog/trace/format.h"

namespace rankwatch::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kNoRanks =
    "saw no rank, so nothing was checked. Ranks are hidden if NCCL is linked statically or called "
    "through dlsym or ctypes, if they run on another machine, in a container or as another user, "
    "if a script replaces LD_PRELOAD or PYTHONPATH, or if Python runs with -I, -E or -S. Put "
    "`rankwatch run --` directly before the program that starts them on each machine";

// Tells the user, and keeps the report files up to date.
class Reporter final : public Agent::Observer {
 public:
  explicit Reporter(fs::path shown_folder)
      : shown_(std::move(shown_folder)), folder_(fs::absolute(shown_)) {}

  void Watching(int ranks_seen, int world_size) override {
    Say(absl::StrCat("watching ", ranks_seen, " of ", Count(world_size, "rank")));
  }

  void Trouble(const std::string& message) override { Say(message); }

  // A job that is left running may hang for good, so the files are written now.
  void Found(const proto::Report& found) override {
    proto::Report report = found;
    report.set_format(kReportFormat);
    Explain(report);
    for (const proto::Finding& finding : report.findings()) {
      if (shown_findings_.insert(finding.proof_time_ns()).second) Show(finding);
    }
    written_ = WriteReportFiles(report, folder_);
  }

  void Finish(const Agent::Outcome& outcome) {
    if (outcome.report.stopped()) ResetTerminal();
    proto::Report report = outcome.report;
    if (!outcome.saw_a_process) report.add_unchecked("everything, since no rank was seen");
    Found(report);
    if (!outcome.saw_a_process) {
      Say(kNoRanks);
    } else {
      Say(absl::StrCat(report.stopped() ? "stopped the job; " : "", RenderTotals(report)));
    }
    if (!written_.ok()) {
      Say(written_.message());
    } else if (!report.findings().empty()) {
      Say(absl::StrCat("the report is in ", (shown_ / "report.txt").string()));
    }
  }

 private:
  const fs::path shown_;
  const fs::path folder_;
  std::set<uint64_t> shown_findings_;
  absl::Status written_;
};

}  // namespace

int Run(const RunOptions& options) {
  Command command;
  if (const absl::Status status = Command::CheckRunnable(options.command[0]); !status.ok()) {
    return Refuse(status.message());
  }
  auto environment = PreloadEnvironment();
  if (!environment.ok()) return Refuse(environment.status().message());
  absl::StatusOr<Journals> journals = Journals::Listen();
  if (!journals.ok()) return Refuse(journals.status().message());

  const std::string agent_name = absl::StrCat(HostName(), "-", getpid());
  const fs::path out = options.out.empty() ? fs::path("rankwatch-out") / DatedName(agent_name)
                                           : fs::path(options.out);
  const absl::StatusOr<Descriptor> reservation = PrepareOutFolder(out);
  if (!reservation.ok()) return Refuse(reservation.status().message());
  const auto trace =
      trace::Writer::Create(out / "trace" / absl::StrCat(DatedName(agent_name), trace::kExtension));
  if (!trace.ok()) return Refuse(trace.status().message());

  (*environment)["RANKWATCH_AGENT"] = journals->address();
  (*environment)["RANKWATCH_INFER_KEYS"] = options.keys;
  (*environment)["RANKWATCH_GATE"] = options.stop_on.empty() ? "async" : options.check;
  if (const absl::Status status = command.Start(options.command, *environment); !status.ok()) {
    return Refuse(status.message());
  }

  // gRPC starts while the command does. Nothing from here on may keep the job from running.
  std::unique_ptr<CoordinatorServer> embedded;
  if (options.coordinator.empty()) embedded = CoordinatorServer::Start("").value();
  grpc::ChannelArguments direct;
  direct.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  Link link(embedded != nullptr
                ? embedded->InProcessChannel()
                : grpc::CreateCustomChannel(options.coordinator, grpc::InsecureChannelCredentials(),
                                            direct));

  const std::string program = fs::path(options.command[0]).filename();
  const std::string job =
      options.job.empty() ? absl::StrCat(program, "@", agent_name) : options.job;
  Reporter reporter(out);
  const Agent::Outcome outcome =
      Agent({Printable(job), options.stop_on}, command, *journals, link, **trace, reporter).Run();
  reporter.Finish(outcome);
  return HasError(outcome.report) && !options.stop_on.empty() ? kFoundError
                                                              : outcome.command_status;
}

}  // namespace rankwatch::cli
