#include "watchdog/agent/uplink/uplink.h"

#include <sys/eventfd.h>

#include <algorithm>

#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

// Spread, so that a cluster's agents do not all come back at once.
constexpr int kMinRetryMs = 250, kMaxRetryMs = 1000;

// The rest wait in the backlog, which is bounded.
constexpr size_t kMaxQueued = 256;
constexpr size_t kMaxUnanswered = 1024;
constexpr absl::Duration kMaxPace = absl::Seconds(2);

bool IsRefusal(const absl::Status& end) {
  return absl::IsUnauthenticated(end) || absl::IsPermissionDenied(end) ||
         absl::IsResourceExhausted(end) || absl::IsInvalidArgument(end);
}

// Every coordinator answers a batch of number zero, and says which others it has.
SharedMessage Question() {
  auto message = std::make_shared<proto::AgentMessage>();
  message->mutable_batch();
  return message;
}

}  // namespace

Uplink::Uplink(Dial dial, proto::Hello hello)
    : dial_(std::move(dial)),
      hello_(std::move(hello)),
      ready_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {}

void Uplink::Open(absl::Time now) {
  auto link = dial_([fd = ready_.get()] { eventfd_write(fd, 1); });
  if (!link.ok()) return Fail(std::string(link.status().message()), false, now);
  link_ = *std::move(link);
  auto hello = std::make_shared<proto::AgentMessage>();
  *hello->mutable_hello() = hello_;
  link_->Send(std::move(hello));
  link_->Send(Question());
}

void Uplink::Fail(const std::string& reason, bool for_good, absl::Time now) {
  link_.reset();
  sent_.reset();
  state_ = for_good ? State::kRefused : State::kDown;
  reason_ = Printable(reason);
  retry_at_ = now + absl::Milliseconds(absl::Uniform(random_, kMinRetryMs, kMaxRetryMs));
}

void Uplink::Send(SharedMessage message, absl::Time now) {
  if (state_ == State::kRefused) return;
  const proto::Batch& batch = message->batch();
  const bool kept = !batch.events().empty() || batch.last();
  const uint64_t number = batch.number();
  if (kept) {
    backlog_.Add(std::move(message));
    Pump();
  } else if (Pump() && link_->queued() < kMaxQueued) {
    sent_ = number;
    link_->Send(std::move(message));
  } else {
    return;
  }
  if (unanswered_.size() < kMaxUnanswered) unanswered_.emplace_back(number, now);
  unanswered_.back().first = number;
}

bool Uplink::Pump() {
  while (sent_ && (closed_ || link_->queued() < kMaxQueued)) {
    const std::vector<SharedMessage> next = backlog_.After(*sent_);
    if (next.empty()) return true;
    for (const SharedMessage& message : next) link_->Send(message);
    sent_ = next.back()->batch().number();
  }
  return false;
}

void Uplink::Urge(absl::Time now) {
  if (link_ != nullptr) return link_->Send(Question());
  if (state_ != State::kRefused) Open(now);
}

void Uplink::Close() {
  closed_ = true;
  Pump();
  if (link_ != nullptr) link_->Close();
}

void Uplink::Take(const proto::Verdict& verdict) {
  if (!sent_) {
    sent_ = verdict.batch();
    restarted_ |= verdict.batch() < answered_;
    state_ = State::kUp;
  }
  answered_ = verdict.batch();
  while (!unanswered_.empty() && unanswered_.front().first <= answered_) unanswered_.pop_front();
  backlog_.Take(verdict);
  pace_ = std::min(absl::Nanoseconds(verdict.pace_ns()), kMaxPace);
  hello_.set_run(verdict.run());
  hello_.set_job_time_ns(verdict.job_time_ns());
  hello_.set_operations_checked(verdict.operations_checked());
}

std::vector<proto::Verdict> Uplink::Poll(absl::Time now) {
  ready_.Drain();
  if (link_ == nullptr && !closed_ && state_ != State::kRefused && now >= retry_at_) Open(now);
  if (link_ == nullptr) return {};
  std::vector<proto::Verdict> verdicts = link_->TakeVerdicts();
  for (const proto::Verdict& verdict : verdicts) Take(verdict);
  Pump();
  if (const std::optional<absl::Status> end = link_->ended(); end && !(closed_ && end->ok())) {
    Fail(end->ok() ? "it ended the stream" : std::string(end->message()), IsRefusal(*end), now);
  }
  return verdicts;
}

absl::Duration Uplink::Unanswered(absl::Time now) const {
  return unanswered_.empty() ? absl::ZeroDuration() : now - unanswered_.front().second;
}

}  // namespace rankwatch
