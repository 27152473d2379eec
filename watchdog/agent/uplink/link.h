#ifndef WATCHDOG_AGENT_UPLINK_LINK_H_
#define WATCHDOG_AGENT_UPLINK_LINK_H_

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "proto/coordinator.pb.h"

namespace rankwatch {

// One stream to a coordinator. No call but the destructor waits for the network.
class Link {
 public:
  // Is called, from any thread, when there are verdicts or the stream has ended.
  using Wake = std::function<void()>;

  virtual ~Link() = default;

  virtual void Send(std::shared_ptr<const proto::AgentMessage> message) = 0;
  virtual size_t queued() const = 0;

  // Ends this side of the stream after what is queued, which asks for the last verdict.
  virtual void Close() = 0;

  virtual std::vector<proto::Verdict> TakeVerdicts() = 0;

  // How the stream ended, once it has and its verdicts have been taken.
  virtual std::optional<absl::Status> ended() const = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_UPLINK_LINK_H_
