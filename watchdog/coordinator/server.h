#ifndef WATCHDOG_COORDINATOR_SERVER_H_
#define WATCHDOG_COORDINATOR_SERVER_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "grpcpp/channel.h"
#include "grpcpp/server.h"
#include "watchdog/coordinator/service.h"

namespace rankwatch {

// A running coordinator. Destroying it ends the streams that are still open.
class CoordinatorServer {
 public:
  // With no address it opens no port, and is reached only through InProcessChannel.
  static absl::StatusOr<std::unique_ptr<CoordinatorServer>> Start(
      const std::string& address, CoordinatorService::ReportSink sink = nullptr);
  CoordinatorServer(const CoordinatorServer&) = delete;
  CoordinatorServer& operator=(const CoordinatorServer&) = delete;
  ~CoordinatorServer();

  int port() const { return port_; }
  std::shared_ptr<grpc::Channel> InProcessChannel();

 private:
  explicit CoordinatorServer(CoordinatorService::ReportSink sink) : service_(std::move(sink)) {}

  CoordinatorService service_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_SERVER_H_
