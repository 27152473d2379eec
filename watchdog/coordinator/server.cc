#include "watchdog/coordinator/server.h"

#include <chrono>

#include "absl/strings/str_cat.h"
#include "grpcpp/health_check_service_interface.h"
#include "grpcpp/security/server_credentials.h"
#include "grpcpp/server_builder.h"
#include "watchdog/base/host.h"

namespace rankwatch {
namespace {

std::shared_ptr<grpc::ServerCredentials> ServerCredentials(const Credentials& credentials) {
  if (credentials.certificate.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls(
      credentials.authority.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                    : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = credentials.authority;
  tls.pem_key_cert_pairs.push_back({credentials.private_key, credentials.certificate});
  return grpc::SslServerCredentials(tls);
}

}  // namespace

absl::StatusOr<std::unique_ptr<CoordinatorServer>> CoordinatorServer::Start(
    const Options& options) {
  AllowAllDescriptors();
  std::unique_ptr<CoordinatorServer> server(new CoordinatorServer(options));
  grpc::ServerBuilder builder;
  builder.RegisterService(&server->service_);
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // Two coordinators on one port would each see a part of a job.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 3 * kKeepaliveMs);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kKeepaliveMs / 2);
  // Probing the bandwidth would add two messages to nearly every batch.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_STREAM_LOOKAHEAD_BYTES, kWindowBytes);
  if (!options.address.empty()) {
    builder.AddListeningPort(options.address, ServerCredentials(options.credentials),
                             &server->port_);
  }
  server->server_ = builder.BuildAndStart();
  if (server->server_ == nullptr) {
    return absl::UnavailableError(
        absl::StrCat("cannot listen on ", options.address,
                     ": the port is taken, or the host is not this machine",
                     options.credentials.certificate.empty()
                         ? ""
                         : ", or the TLS certificate and key are not a matching pair in PEM",
                     "; choose another --listen"));
  }
  return server;
}

CoordinatorServer::~CoordinatorServer() {
  if (server_ == nullptr) return;
  jobs_.Abandon();
  if (auto* health = server_->GetHealthCheckService()) health->Shutdown();
  // The last agent's last verdict may be on its way.
  server_->Shutdown(std::chrono::system_clock::now() + std::chrono::seconds(jobs_.agents() == 0));
}

}  // namespace rankwatch
