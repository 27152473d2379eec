#ifndef WATCHDOG_AGENT_UPLINK_GRPC_LINK_H_
#define WATCHDOG_AGENT_UPLINK_GRPC_LINK_H_

#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/channel.h"
#include "proto/coordinator.grpc.pb.h"
#include "watchdog/agent/uplink/link.h"

namespace rankwatch {

class GrpcLink final : public Link,
                       private grpc::ClientBidiReactor<proto::AgentMessage, proto::Verdict> {
 public:
  GrpcLink(const std::shared_ptr<grpc::Channel>& channel, const std::string& token, Wake wake);
  ~GrpcLink() override;

  void Send(std::shared_ptr<const proto::AgentMessage> message) override;
  size_t queued() const override;
  void Close() override;
  std::vector<proto::Verdict> TakeVerdicts() override;
  std::optional<absl::Status> ended() const override;

 private:
  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnDone(const grpc::Status& status) override;

  // Starts the next write unless one is under way, and releases the hold after the last.
  void Pump();

  const Wake wake_;
  const std::unique_ptr<proto::Coordinator::Stub> stub_;
  grpc::ClientContext context_;
  proto::Verdict incoming_;

  mutable absl::Mutex mutex_;
  // The front is being written.
  std::deque<std::shared_ptr<const proto::AgentMessage>> queue_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  bool released_ ABSL_GUARDED_BY(mutex_) = false;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
  absl::Status status_ ABSL_GUARDED_BY(mutex_);
  std::vector<proto::Verdict> verdicts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_UPLINK_GRPC_LINK_H_
