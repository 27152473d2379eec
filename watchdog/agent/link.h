#ifndef WATCHDOG_AGENT_LINK_H_
#define WATCHDOG_AGENT_LINK_H_

#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/channel.h"
#include "proto/coordinator.grpc.pb.h"

namespace rankwatch {

// One stream to a coordinator. No call but the destructor blocks.
class Link final : private grpc::ClientBidiReactor<proto::AgentMessage, proto::Verdict> {
 public:
  // `wake` is called from another thread when there are verdicts, or the stream has ended.
  Link(const std::shared_ptr<grpc::Channel>& channel, const std::string& token,
       std::function<void()> wake);
  ~Link() override;

  void Send(std::shared_ptr<const proto::AgentMessage> message);
  size_t queued() const;

  // Ends this side of the stream after what is queued, which asks for the last verdict.
  void Close();

  std::vector<proto::Verdict> TakeVerdicts();

  // How the stream ended, once it has and its verdicts have been taken.
  std::optional<grpc::Status> ended() const;

 private:
  void OnReadDone(bool ok) override;
  void OnWriteDone(bool ok) override;
  void OnDone(const grpc::Status& status) override;

  // Starts the next write unless one is under way, and releases the hold after the last.
  void Pump();

  const std::function<void()> wake_;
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
  grpc::Status status_ ABSL_GUARDED_BY(mutex_);
  std::vector<proto::Verdict> verdicts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_LINK_H_
