#ifndef WATCHDOG_DAEMON_DAEMON_H_
#define WATCHDOG_DAEMON_DAEMON_H_

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "watchdog/coordinator/server.h"
#include "watchdog/daemon/archive.h"
#include "watchdog/daemon/metrics.h"
#include "watchdog/daemon/webhook.h"
#include "watchdog/daemon/worker.h"

namespace rankwatch {

// A coordinator that serves a cluster: it keeps reports, and tells operators what it finds.
// Destroying it writes the reports of the jobs that are still running.
class Daemon final : private Jobs::Observer {
 public:
  struct Options {
    CoordinatorServer::Options server;
    std::string state_dir;  // Each of these three may be empty for none.
    std::string metrics_address;
    Webhook::Options webhook;
    Archive::Retention retention;
    std::function<void(std::string_view)> say;  // Writes a line of the log.
  };

  static absl::StatusOr<std::unique_ptr<Daemon>> Start(Options options);
  ~Daemon() override = default;

  int port() const { return server_->port(); }
  int metrics_port() const { return metrics_->port(); }

 private:
  static constexpr size_t kMaxUnwrittenBytes = size_t{2} << 30;
  static constexpr size_t kMaxUnsaidLines = 4096;

  explicit Daemon(std::function<void(std::string_view)> say);

  void Found(uint64_t run, const proto::Report& report, const proto::Finding& finding) override;
  void Ended(uint64_t run, proto::Report report, std::vector<std::string> traces) override;
  void Refused(const std::string& peer, const absl::Status& why) override;

  void Say(std::string line);
  void Write(std::function<absl::Status()> task, size_t bytes);

  // Each member may use those above it, until it is destroyed.
  const std::function<void(std::string_view)> say_;
  Events events_ = {};
  std::atomic<int64_t> refusal_said_at_ = 0;
  Worker log_{kMaxUnsaidLines};
  std::optional<Archive> archive_;  // Only for the disk's thread, once it has tasks.
  std::optional<Worker> disk_;
  std::optional<Webhook> webhook_;
  std::unique_ptr<CoordinatorServer> server_;
  std::unique_ptr<MetricsServer> metrics_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_DAEMON_DAEMON_H_
