#ifndef WATCHDOG_COORDINATOR_SERVER_H_
#define WATCHDOG_COORDINATOR_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/server.h"
#include "watchdog/coordinator/jobs.h"
#include "watchdog/coordinator/service.h"
#include "watchdog/transport/channel.h"

namespace rankwatch {

// A running coordinator. Destroying it ends the streams that are still open.
class CoordinatorServer {
 public:
  struct Options {
    std::string address;  // Empty for none: it is then reached only through jobs().
    Credentials credentials;
    Jobs::Options jobs;
  };

  static absl::StatusOr<std::unique_ptr<CoordinatorServer>> Start(const Options& options);
  CoordinatorServer(const CoordinatorServer&) = delete;
  CoordinatorServer& operator=(const CoordinatorServer&) = delete;
  ~CoordinatorServer();

  int port() const { return port_; }
  Jobs& jobs() { return jobs_; }

 private:
  explicit CoordinatorServer(const Options& options)
      : jobs_(options.jobs), service_(jobs_, options.credentials.token) {}

  Jobs jobs_;
  CoordinatorService service_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_SERVER_H_
