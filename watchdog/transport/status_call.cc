#include "watchdog/transport/status_call.h"

#include "absl/time/clock.h"
#include "proto/coordinator.grpc.pb.h"

namespace rankwatch {
namespace {

constexpr absl::Duration kCallTime = absl::Seconds(10);

}  // namespace

absl::StatusOr<proto::StatusReply> CallStatus(const std::string& address,
                                              const Credentials& credentials,
                                              const proto::StatusRequest& request) {
  grpc::ClientContext context;
  context.set_deadline(absl::ToChronoTime(absl::Now() + kCallTime));
  AddToken(credentials.token, context);
  proto::StatusReply reply;
  const grpc::Status status =
      proto::Coordinator::NewStub(Connect(address, credentials))->Status(&context, request, &reply);
  if (status.ok()) return reply;
  const bool late = status.error_code() == grpc::DEADLINE_EXCEEDED;
  return absl::Status(static_cast<absl::StatusCode>(late ? grpc::UNAVAILABLE : status.error_code()),
                      status.error_message());
}

}  // namespace rankwatch
