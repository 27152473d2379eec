#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <string>
#include <string_view>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_cat.h"
#include "tools/cli/commands.h"
#include "version.h"
#include "watchdog/agent/stack_taker.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/run/installation.h"
#include "watchdog/transport/openssl.h"

int main(int argc, char** argv) {
  namespace cli = rankwatch::cli;
  if (argc > 1 && std::string_view(argv[1]) == "coordinator") {
    const std::string daemon = rankwatch::Prefix() / "lib/rankwatch/rankwatch-coordinator";
    execv(daemon.c_str(), argv + 1);
    return rankwatch::Refuse(absl::ErrnoToStatus(errno, "cannot run " + daemon).message());
  }
  rankwatch::StartOpenSsl();
  // gRPC's failures are reported in this program's own words.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);

  CLI::App app("A watchdog for jobs that train on several GPUs.", "rankwatch");
  app.footer("Example: rankwatch demo");
  app.set_version_flag("--version", "rankwatch " RANKWATCH_VERSION);
  app.add_flag_callback(
      "--prefix",
      [] {
        std::puts(rankwatch::Prefix().c_str());
        throw CLI::Success();
      },
      "Print the folder of the headers and libraries, and exit");
  app.require_subcommand(0, 1);
  int status = 0;
  cli::AddRun(app, status);
  cli::AddAttach(app, status);
  app.add_subcommand("coordinator", "Compare the calls of the jobs of a cluster");
  cli::AddStatus(app, status);
  cli::AddInspect(app, status);
  cli::AddAnalyze(app, status);
  cli::AddDoctor(app, status);
  cli::AddDemo(app, status);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    return rankwatch::Refuse(absl::StrCat(error.what(), "; see `rankwatch ",
                                          chosen.empty() ? "" : chosen[0]->get_name() + " ",
                                          "--help`"));
  }
  if (app.get_subcommands().empty()) {
    return rankwatch::Refuse(
        "name a command: run, coordinator, status, inspect, analyze, doctor or demo; see "
        "`rankwatch "
        "--help`");
  }
  if (rankwatch::StackTaker::Busy()) _exit(status);
  return status;
}
