#include "watchdog/agent/link.h"

#include <sys/eventfd.h>

#include <utility>

namespace rankwatch {

Link::Link(const std::shared_ptr<grpc::Channel>& channel)
    : ready_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)), stub_(proto::Coordinator::NewStub(channel)) {
  stub_->async()->Watch(&context_, this);
  // Writes start outside the stream's callbacks, so it must not end until they have stopped.
  AddHold();
  StartRead(&incoming_);
  StartCall();
}

Link::~Link() {
  context_.TryCancel();
  const absl::MutexLock lock(mutex_, absl::Condition(&done_));
}

void Link::Send(proto::AgentMessage message) {
  bool overflowed = false;
  {
    const absl::MutexLock lock(mutex_);
    if (closing_ || broken_) return;
    queued_bytes_ += message.ByteSizeLong();
    queue_.push_back(std::move(message));
    overflowed = broken_ = queued_bytes_ > kMaxQueuedBytes;
    if (overflowed) reason_ = "it fell too far behind";
  }
  if (overflowed) context_.TryCancel();
  Pump();
}

void Link::Close() {
  {
    const absl::MutexLock lock(mutex_);
    closing_ = true;
  }
  Pump();
}

void Link::Pump() {
  const proto::AgentMessage* next = nullptr;
  bool half_close = false;
  {
    const absl::MutexLock lock(mutex_);
    if (writing_ || released_) return;
    if (!broken_ && !queue_.empty()) {
      writing_ = true;
      next = &queue_.front();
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

void Link::OnWriteDone(bool ok) {
  {
    const absl::MutexLock lock(mutex_);
    queued_bytes_ -= queue_.front().GetCachedSize();
    queue_.pop_front();
    writing_ = false;
    broken_ |= !ok;
  }
  Pump();
}

void Link::OnReadDone(bool ok) {
  {
    const absl::MutexLock lock(mutex_);
    if (ok) verdicts_.push_back(std::move(incoming_));
    broken_ |= !ok;
  }
  if (!ok) return Pump();
  eventfd_write(ready_.get(), 1);
  StartRead(&incoming_);
}

void Link::OnDone(const grpc::Status& status) {
  const absl::MutexLock lock(mutex_);
  if (reason_.empty()) reason_ = status.ok() ? "it ended the stream" : status.error_message();
  done_ = true;
  eventfd_write(ready_.get(), 1);
}

std::vector<proto::Verdict> Link::TakeVerdicts() {
  ready_.Drain();
  const absl::MutexLock lock(mutex_);
  return std::exchange(verdicts_, {});
}

std::optional<std::string> Link::ended() const {
  const absl::MutexLock lock(mutex_);
  return done_ && verdicts_.empty() ? std::optional(reason_) : std::nullopt;
}

}  // namespace rankwatch
