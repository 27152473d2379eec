#include "tools/cli/run.h"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "grpcpp/create_channel.h"
#include "proto/printable.h"
#include "tools/cli/console.h"
#include "tools/cli/installation.h"
#include "tools/cli/out_folder.h"
#include "tools/cli/reporter.h"
#include "watchdog/coordinator/server.h"
#include "watchdog/trace/format.h"

namespace rankwatch::cli {
namespace {

namespace fs = std::filesystem;

// An attempt's place in the --out folder, from which the one before it is moved away.
struct Output {
  Output(const fs::path& folder, const std::string& agent_name) {
    absl::StatusOr<Descriptor> prepared = PrepareOutFolder(folder);
    status = prepared.status();
    if (!status.ok()) return;
    reservation = *std::move(prepared);
    auto created = trace::Writer::Create(folder / "trace" /
                                         absl::StrCat(DatedName(agent_name), trace::kExtension));
    status = created.status();
    if (status.ok()) trace = *std::move(created);
  }

  absl::Status status;
  Descriptor reservation;
  std::unique_ptr<trace::Writer> trace;
};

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
  // A wrong path is the user's to mend now. A full disk is no reason to keep a job from running.
  auto output = std::make_unique<Output>(out, agent_name);
  if (!output->status.ok() && !absl::IsResourceExhausted(output->status)) {
    return Refuse(output->status.message());
  }

  const bool only_observes = options.agent.stop_on.empty();
  (*environment)["RANKWATCH_AGENT"] = journals->address();
  (*environment)["RANKWATCH_INFER_KEYS"] = options.keys;
  (*environment)["RANKWATCH_GATE"] = only_observes ? "async" : options.check;
  (*environment)["RANKWATCH_USE_GPU_EVENTS"] = options.gpu_events;
  if (const absl::Status status = command.Start(options.command, *environment); !status.ok()) {
    return Refuse(status.message());
  }

  // libdw would download debug information, and keep the report waiting.
  unsetenv("DEBUGINFOD_URLS");

  // gRPC starts while the command does. Nothing from here on may keep the job from running.
  std::unique_ptr<CoordinatorServer> embedded;
  if (options.coordinator.empty()) embedded = CoordinatorServer::Start("").value();
  grpc::ChannelArguments direct;
  direct.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::shared_ptr<grpc::Channel> channel =
      embedded != nullptr ? embedded->InProcessChannel()
                          : grpc::CreateCustomChannel(options.coordinator,
                                                      grpc::InsecureChannelCredentials(), direct);

  const std::string program = fs::path(options.command[0]).filename();
  std::string& job = options.agent.job;
  job = Printable(job.empty() ? absl::StrCat(program, "@", agent_name) : job);
  options.agent.py_spy = Prefix() / "lib/rankwatch/py-spy";
  while (true) {
    Reporter reporter(out);
    Link link(channel);
    const proto::Report report =
        Agent(options.agent, command, *journals, link, output->trace.get(), reporter).Run();
    reporter.Finish(report, output->trace != nullptr ? output->trace->Close() : output->status);
    if (!AwaitRestart(command, *journals)) {
      return HasError(report) && !only_observes ? kFoundError : command.status().value_or(1);
    }
    journals->StartNextAttempt();
    Say(absl::StrCat("the launcher has restarted the ranks; the report so far moves to ",
                     (out / "previous").string()));
    output.reset();
    output = std::make_unique<Output>(out, agent_name);
  }
}

}  // namespace rankwatch::cli
