#ifndef TOOLS_CLI_STATUS_CALL_H_
#define TOOLS_CLI_STATUS_CALL_H_

#include <string>

#include "absl/status/statusor.h"
#include "proto/coordinator.pb.h"
#include "proto/transport.h"

namespace rankwatch::cli {

// Asks a coordinator once, and waits a few seconds at most. No answer is kUnavailable.
absl::StatusOr<proto::StatusReply> CallStatus(const std::string& address,
                                              const Credentials& credentials,
                                              const proto::StatusRequest& request);

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_STATUS_CALL_H_
