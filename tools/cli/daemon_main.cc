// `rankwatch coordinator` is a program of its own, so that `rankwatch run` does not load an HTTP
// server and client each time it starts.

#include <malloc.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/strings/str_cat.h"
#include "tools/cli/flags.h"
#include "version.h"
#include "watchdog/analysis/ranks/definitions.h"
#include "watchdog/daemon/daemon.h"
#include "watchdog/report/layout/console.h"
#include "watchdog/transport/openssl.h"
#include "watchdog/wire/limits.h"

namespace rankwatch::cli {
namespace {

// The bundled libcurl knows only of the machine that it was built on.
std::string SystemAuthorities() {
  if (const char* named = std::getenv("SSL_CERT_FILE"); named != nullptr && *named != 0)
    return named;
  // Debian's file, Red Hat's and SUSE's.
  const char* const debian = "/etc/ssl/certs/ca-certificates.crt";
  for (const char* file : {debian, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (std::error_code error; std::filesystem::exists(file, error)) return file;
  }
  return debian;
}

struct Flags {
  Daemon::Options options = {
      .server = {.address = std::string(kDefaultAddress),
                 .jobs = {.max_jobs = 4096,
                          .max_bytes = int64_t{8} << 30,
                          .limits = {.max_ranks = kMaxRanks,
                                     .max_bytes = int64_t{4} << 30,
                                     .max_definition_bytes = Definitions::kMaxBytes}}},
      .say = Say};
  SecretFlags secrets;
  bool insecure = false;
};

void AddFlags(CLI::App& app, Flags& flags) {
  Daemon::Options& options = flags.options;
  Jobs::Options& jobs = options.server.jobs;
  app.add_option("--listen", options.server.address, "The address; port 0 takes any free port")
      ->type_name("HOST:PORT")
      ->capture_default_str();
  app.add_option("--state-dir", options.state_dir, "Where reports and recent traces are kept")
      ->type_name("DIR");
  AddFlag(app, "--keep-for", "TIME", "30d", "How long an ended job's files are kept",
          TimeAboveZero(options.retention.age));
  const CLI::AsSizeValue size(/*kb_is_1000=*/false);
  app.add_option("--keep-size", options.retention.bytes,
                 "The most that ended jobs' files may take; 10GB by default")
      ->transform(size);
  AddAddressFlag(app, "--metrics", options.metrics_address,
                 "Where to serve /metrics for Prometheus");
  AddFlag(app, "--webhook", options.webhook.url, "URL", "Where to post each finding as JSON");
  options.webhook.authorities = SystemAuthorities();
  AddFlag(app, "--webhook-ca", options.webhook.authorities, "FILE",
          "The authorities that may have signed the webhook's certificate");
  flags.secrets.AddTo(app, SecretFlags::End::kServer);
  app.add_flag("--insecure", flags.insecure, "Allow an address other than loopback with no token");
  app.add_option("--max-jobs", jobs.max_jobs, "Jobs at once")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  app.add_option("--max-ranks", jobs.limits.max_ranks, "Ranks in one job")
      ->check(CLI::Range(1, 1 << 20))
      ->capture_default_str();
  app.add_option("--max-job-memory", jobs.limits.max_bytes,
                 "For one job's ranks and unverified calls; 4GB by default")
      ->transform(size);
  app.add_option("--max-memory", jobs.max_bytes,
                 "For all jobs together, past which the latest is refused; 8GB by default")
      ->transform(size);
}

absl::Status Complete(Flags& flags) {
  Daemon::Options& options = flags.options;
  const absl::StatusOr<Credentials> credentials = flags.secrets.ReadCredentials();
  if (!credentials.ok()) return credentials.status();
  if (!CheckAddress(options.server.address).ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat("--listen: '", options.server.address, "' is not HOST:PORT"));
  }
  if (!credentials->authority.empty() && credentials->certificate.empty()) {
    return absl::InvalidArgumentError("--tls-client-ca needs --tls-cert and --tls-key");
  }
  const bool open = credentials->token.empty();
  if (open && !IsLoopback(options.server.address) && !flags.insecure) {
    return absl::InvalidArgumentError(absl::StrCat(
        "anyone who can reach ", options.server.address,
        " could use the coordinator; give a token with --token-file or RANKWATCH_TOKEN, listen on "
        "127.0.0.1, or pass --insecure"));
  }
  options.server.credentials = *credentials;
  options.server.jobs.uses_keys = !(open && flags.insecure);
  return absl::OkStatus();
}

std::string HostOf(const std::string& address) { return address.substr(0, address.rfind(':')); }

int Serve(Flags& flags) {
  if (const absl::Status status = Complete(flags); !status.ok()) return Refuse(status.message());
  sigset_t endings;
  sigemptyset(&endings);
  sigaddset(&endings, SIGINT);
  sigaddset(&endings, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &endings, nullptr);
  signal(SIGPIPE, SIG_IGN);
  signal(SIGXFSZ, SIG_IGN);

  const auto daemon = Daemon::Start(flags.options);
  if (!daemon.ok()) return Refuse(daemon.status().message());
  if (const std::string& metrics = flags.options.metrics_address; !metrics.empty()) {
    Say(absl::StrCat("metrics at http://", HostOf(metrics), ":", (*daemon)->metrics_port(),
                     "/metrics"));
  }
  Say(absl::StrCat("listening on ", HostOf(flags.options.server.address), ":", (*daemon)->port()));
  // What a large job has freed would otherwise stay with the daemon for months.
  for (const timespec minute = {60}; sigtimedwait(&endings, nullptr, &minute) < 0;) malloc_trim(0);
  return 0;
}

}  // namespace
}  // namespace rankwatch::cli

int main(int argc, char** argv) {
  namespace cli = rankwatch::cli;
  rankwatch::StartOpenSsl();
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);

  CLI::App app("Compare the calls of the jobs of a cluster.", "rankwatch coordinator");
  app.footer("Example: rankwatch coordinator --listen=127.0.0.1:7486 --state-dir=state");
  app.set_version_flag("--version", "rankwatch " RANKWATCH_VERSION);
  cli::Flags flags;
  cli::AddFlags(app, flags);
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return rankwatch::Refuse(absl::StrCat(error.what(), "; see `rankwatch coordinator --help`"));
  }
  return cli::Serve(flags);
}
