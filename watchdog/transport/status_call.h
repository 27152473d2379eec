#ifndef WATCHDOG_TRANSPORT_STATUS_CALL_H_
#define WATCHDOG_TRANSPORT_STATUS_CALL_H_

#include <string>

#include "absl/status/statusor.h"
#include "proto/coordinator.pb.h"
#include "watchdog/transport/channel.h"

namespace rankwatch {

// Asks a coordinator once, and waits a few seconds at most. No answer is kUnavailable.
absl::StatusOr<proto::StatusReply> CallStatus(const std::string& address,
                                              const Credentials& credentials,
                                              const proto::StatusRequest& request);

}  // namespace rankwatch

#endif  // WATCHDOG_TRANSPORT_STATUS_CALL_H_
