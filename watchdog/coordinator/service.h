#ifndef WATCHDOG_COORDINATOR_SERVICE_H_
#define WATCHDOG_COORDINATOR_SERVICE_H_

#include <string>
#include <utility>

#include "proto/coordinator.grpc.pb.h"
#include "watchdog/coordinator/jobs.h"

namespace rankwatch {

// The gRPC face of a coordinator's jobs.
class CoordinatorService final : public proto::Coordinator::CallbackService {
 public:
  // With an empty token, anybody may call.
  CoordinatorService(Jobs& jobs, std::string token) : jobs_(jobs), token_(std::move(token)) {}

  grpc::ServerBidiReactor<proto::AgentMessage, proto::Verdict>* Watch(
      grpc::CallbackServerContext* context) override;
  grpc::ServerUnaryReactor* Status(grpc::CallbackServerContext* context,
                                   const proto::StatusRequest* request,
                                   proto::StatusReply* reply) override;

 private:
  absl::Status Admit(const grpc::CallbackServerContext& context) const;

  Jobs& jobs_;
  const std::string token_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_COORDINATOR_SERVICE_H_
