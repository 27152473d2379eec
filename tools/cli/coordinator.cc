#include <arpa/inet.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/strings/str_cat.h"
#include "tools/cli/address.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/out_folder.h"
#include "watchdog/coordinator/server.h"
#include "watchdog/report/files.h"

namespace rankwatch::cli {
namespace {

struct CoordinatorOptions {
  std::string listen = "127.0.0.1:7486";
  std::string state_dir;
  bool insecure = false;
};

bool IsLoopback(const std::string& host) {
  in_addr address = {};
  return host == "localhost" || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &address) == 1 && ntohl(address.s_addr) >> 24 == 127);
}

int Serve(const CoordinatorOptions& options) {
  const std::string host = options.listen.substr(0, options.listen.rfind(':'));
  if (!IsLoopback(host) && !options.insecure) {
    return Refuse(
        absl::StrCat("anyone who can reach ", options.listen,
                     " could read or stop a job; listen on 127.0.0.1, or pass --insecure"));
  }
  const std::filesystem::path jobs = std::filesystem::path(options.state_dir) / "jobs";
  if (!options.state_dir.empty()) {
    std::error_code error;
    std::filesystem::create_directories(jobs, error);
    if (error || access(jobs.c_str(), W_OK) != 0) {
      return Refuse(
          absl::ErrnoToStatus(error ? error.value() : errno, "cannot write to " + jobs.string())
              .message());
    }
  }

  sigset_t endings;
  sigemptyset(&endings);
  sigaddset(&endings, SIGINT);
  sigaddset(&endings, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);
  signal(SIGPIPE, SIG_IGN);

  std::atomic<int> ended = 0;
  const auto server = CoordinatorServer::Start(options.listen, [&](const proto::Report& report) {
    Say(absl::StrCat(
        "job ", report.job(), ": ",
        report.findings().empty() ? RenderTotals(report) : report.findings(0).summary()));
    if (options.state_dir.empty()) return;
    const std::string name = DatedName(absl::StrCat(++ended, "-", report.job()));
    if (const absl::Status status = WriteReportFiles(report, jobs / name); !status.ok()) {
      Say(status.message());
    }
  });
  if (!server.ok()) return Refuse(server.status().message());
  Say(absl::StrCat("listening on ", host, ":", (*server)->port()));
  int received = 0;
  sigwait(&endings, &received);
  return 0;
}

}  // namespace

void AddCoordinator(CLI::App& app, int& status) {
  const auto options = std::make_shared<CoordinatorOptions>();
  CLI::App& command =
      *app.add_subcommand("coordinator", "Compare the calls of jobs that agents watch");
  command.footer("Example: rankwatch coordinator --listen=127.0.0.1:7486 --state-dir=state");
  command.add_option("--listen", options->listen, "The address; port 0 takes any free port")
      ->type_name("HOST:PORT")
      ->check(CheckAddress)
      ->capture_default_str();
  command.add_option("--state-dir", options->state_dir, "Where each ended job's report is kept")
      ->type_name("DIR");
  command.add_flag("--insecure", options->insecure,
                   "Allow an address other than loopback, with no authentication or encryption");
  command.callback([options, &status] { status = Serve(*options); });
}

}  // namespace rankwatch::cli
