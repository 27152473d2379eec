#include "watchdog/agent/uplink/grpc_link.h"

#include <utility>

#include "watchdog/transport/channel.h"

namespace rankwatch {

GrpcLink::GrpcLink(const std::shared_ptr<grpc::Channel>& channel, const std::string& token,
                   Wake wake)
    : wake_(std::move(wake)), stub_(proto::Coordinator::NewStub(channel)) {
  AddToken(token, context_);
  stub_->async()->Watch(&context_, this);
  // Writes start outside the stream's callbacks, so it must not end until they have stopped.
  AddHold();
  StartRead(&incoming_);
  StartCall();
}

GrpcLink::~GrpcLink() {
  context_.TryCancel();
  const absl::MutexLock lock(mutex_, absl::Condition(&done_));
}

void GrpcLink::Send(std::shared_ptr<const proto::AgentMessage> message) {
  {
    const absl::MutexLock lock(mutex_);
    if (closing_ || broken_) return;
    queue_.push_back(std::move(message));
  }
  Pump();
}

size_t GrpcLink::queued() const {
  const absl::MutexLock lock(mutex_);
  return queue_.size();
}

void GrpcLink::Close() {
  {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
  }
  Pump();
}

void GrpcLink::Pump() {
  const proto::AgentMessage* next = nullptr;
  bool half_close = false;
  {
    const absl::MutexLock lock(mutex_);
    if (writing_ || released_) return;
    if (!broken_ && !queue_.empty()) {
      writing_ = true;
      next = queue_.front().get();
    } else if (broken_ || closing_) {
      released_ = true;
      half_close = !broken_;
    } else {
      return;
    }
  }
  if (next != nullptr) return StartWrite(next);
  if (half_close) StartWritesDone();
  RemoveHold();
}

void GrpcLink::OnWriteDone(bool ok) {
  {
    const absl::MutexLock lock(mutex_);
    queue_.pop_front();
    writing_ = false;
    broken_ |= !ok;
  }
  Pump();
}

void GrpcLink::OnReadDone(bool ok) {
  {
    const absl::MutexLock lock(mutex_);
    if (ok) verdicts_.push_back(std::move(incoming_));
    broken_ |= !ok;
  }
  if (!ok) return Pump();
  wake_();
  StartRead(&incoming_);
}

void GrpcLink::OnDone(const grpc::Status& status) {
  const absl::MutexLock lock(mutex_);
  status_ = {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
  done_ = true;
  wake_();
}

std::vector<proto::Verdict> GrpcLink::TakeVerdicts() {
  const absl::MutexLock lock(mutex_);
  return std::exchange(verdicts_, {});
}

std::optional<absl::Status> GrpcLink::ended() const {
  const absl::MutexLock lock(mutex_);
  return done_ && verdicts_.empty() ? std::optional(status_) : std::nullopt;
}

}  // namespace rankwatch
