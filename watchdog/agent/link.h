#ifndef WATCHDOG_AGENT_LINK_H_
#define WATCHDOG_AGENT_LINK_H_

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
#include "watchdog/agent/descriptor.h"

namespace rankwatch {

// The agent's stream to the coordinator. No call but the destructor blocks.
class Link final : private grpc::ClientBidiReactor<proto::AgentMessage, proto::Verdict> {
 public:
  explicit Link(const std::shared_ptr<grpc::Channel>& channel);
  ~Link() override;

  // A coordinator that falls kMaxQueuedBytes behind is given up on.
  void Send(proto::AgentMessage message);

  // Ends this side of the stream after what is queued, which asks for the last verdict.
  void Close();

  // Readable when there are verdicts, or the stream has ended.
  int ready_fd() const { return ready_.get(); }
  std::vector<proto::Verdict> TakeVerdicts();

  // Why the stream ended, once it has and its verdicts have been taken.
  std::optional<std::string> ended() const;

 private:
  static constexpr size_t kMaxQueuedBytes = size_t{16} << 20;

  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnDone(const grpc::Status& status) override;

  // Starts the next write unless one is under way, and releases the hold after the last.
  void Pump();

  const Descriptor ready_;
  const std::unique_ptr<proto::Coordinator::Stub> stub_;
  grpc::ClientContext context_;
  proto::Verdict incoming_;

  mutable absl::Mutex mutex_;
  std::deque<proto::AgentMessage> queue_ ABSL_GUARDED_BY(mutex_);  // The front is being written.
  size_t queued_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
  bool closing_ ABSL_GUARDED_BY(mutex_) = false;
  bool broken_ ABSL_GUARDED_BY(mutex_) = false;
  bool released_ ABSL_GUARDED_BY(mutex_) = false;
  bool done_ ABSL_GUARDED_BY(mutex_) = false;
  std::string reason_ ABSL_GUARDED_BY(mutex_);
  std::vector<proto::Verdict> verdicts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_LINK_H_
