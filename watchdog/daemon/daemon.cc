#include "watchdog/daemon/daemon.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "grpcpp/ext/proto_server_reflection_plugin.h"
#include "grpcpp/health_check_service_interface.h"
#include "watchdog/report/layout/text.h"

namespace rankwatch {

Daemon::Daemon(std::function<void(std::string_view)> say) : say_(std::move(say)) {}

absl::StatusOr<std::unique_ptr<Daemon>> Daemon::Start(Options options) {
  std::unique_ptr<Daemon> daemon(new Daemon(options.say));
  Daemon& self = *daemon;
  if (!options.state_dir.empty()) {
    absl::StatusOr<Archive> archive = Archive::Open(options.state_dir, options.retention);
    if (!archive.ok()) return archive.status();
    self.archive_ = *std::move(archive);
    self.disk_.emplace(kMaxUnwrittenBytes, absl::Minutes(1), [&self] { self.archive_->Prune(); });
  }
  if (!options.webhook.url.empty()) {
    if (absl::Status status = Webhook::CheckUrl(options.webhook.url); !status.ok()) return status;
    self.webhook_.emplace(options.webhook, [&self](const std::string& reason) {
      ++self.events_.webhook_failures;
      self.Say("a finding did not reach the webhook: " + reason);
    });
  }

  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  options.server.jobs.observer = &self;
  options.server.jobs.keeps_traces = self.archive_.has_value();
  auto server = CoordinatorServer::Start(options.server);
  if (!server.ok()) return server.status();
  self.server_ = *std::move(server);

  if (!options.metrics_address.empty()) {
    auto metrics =
        MetricsServer::Start(options.metrics_address, self.server_->jobs(), self.events_);
    if (!metrics.ok()) return metrics.status();
    self.metrics_ = *std::move(metrics);
  }
  return daemon;
}

void Daemon::Found(uint64_t run, const proto::Report& report, const proto::Finding& finding) {
  ++events_.findings[finding.kind()][finding.severity()];
  Say(absl::StrCat("job ", report.job(), ": ", finding.summary()));
  if (webhook_) webhook_->Post(report, finding);
  // A job that is left running may hang for good.
  Write([this, run, report] { return archive_->Update(run, report); }, report.SpaceUsedLong());
}

void Daemon::Ended(uint64_t run, proto::Report report, std::vector<std::string> traces) {
  Say(absl::StrCat("job ", report.job(), " has ended: ", RenderTotals(report)));
  size_t bytes = report.SpaceUsedLong();
  for (const std::string& trace : traces) bytes += trace.size();
  Write([this, run, report = std::move(report),
         traces = std::move(traces)] { return archive_->End(run, report, traces); },
        bytes);
  ++events_.jobs_ended;
}

// A job with the wrong token has thousands of agents, so the log gets a line a second.
void Daemon::Refused(const std::string& peer, const absl::Status& why) {
  if (absl::IsUnavailable(why)) return;
  ++events_.refusals;
  const int64_t second = absl::ToUnixSeconds(absl::Now());
  if (refusal_said_at_.exchange(second) != second) Say(absl::StrCat(peer, ": ", why.message()));
}

void Daemon::Say(std::string line) {
  log_.Add([this, line = std::move(line)] { say_(line); });
}

void Daemon::Write(std::function<absl::Status()> task, size_t bytes) {
  if (!disk_) return;
  auto checked = [this, task = std::move(task)] {
    if (const absl::Status status = task(); !status.ok()) Say(std::string(status.message()));
  };
  if (!disk_->Add(std::move(checked), bytes))
    Say("a job's files were not written, since the disk is too slow");
}

}  // namespace rankwatch
