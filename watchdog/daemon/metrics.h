#ifndef WATCHDOG_DAEMON_METRICS_H_
#define WATCHDOG_DAEMON_METRICS_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "proto/report.pb.h"
#include "watchdog/coordinator/jobs.h"

namespace rankwatch {

// Counts since the daemon started.
struct Events {
  std::atomic<uint64_t> findings[proto::Finding::Kind_ARRAYSIZE]
                                [proto::Finding::Severity_ARRAYSIZE];
  std::atomic<uint64_t> jobs_ended, refusals, webhook_failures;
};

// Serves /metrics for Prometheus. It holds only numbers, and nothing that a job has said.
class MetricsServer {
 public:
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& address,
                                                              Jobs& jobs, const Events& events);
  virtual ~MetricsServer() = default;
  virtual int port() const = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_DAEMON_METRICS_H_
