// What the two ends of the service agree on, beside its messages.

#ifndef WATCHDOG_TRANSPORT_CHANNEL_H_
#define WATCHDOG_TRANSPORT_CHANNEL_H_

#include <memory>
#include <string>

#include "grpcpp/channel.h"
#include "grpcpp/client_context.h"

namespace rankwatch {

inline constexpr int kMaxMessageBytes = 16 << 20;

// What may be on its way in one direction of a stream.
inline constexpr int kWindowBytes = 256 << 10;

// A client pings a connection that has been silent this long, and gives up after as long again.
inline constexpr int kKeepaliveMs = 10'000;

// Each may be empty. The middle three are in PEM, and any of them turns TLS on.
struct Credentials {
  std::string token;
  std::string authority;  // That has signed the other end's certificate.
  std::string certificate, private_key;
  std::string server_name;  // That its certificate has, if that is not its host's.
};

// A connection of its own to a coordinator, made on first use.
std::shared_ptr<grpc::Channel> Connect(const std::string& target, const Credentials& credentials);

void AddToken(const std::string& token, grpc::ClientContext& context);

}  // namespace rankwatch

#endif  // WATCHDOG_TRANSPORT_CHANNEL_H_
