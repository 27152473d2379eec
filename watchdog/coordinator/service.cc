#include "watchdog/coordinator/service.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <utility>
#include "watchdog/coordinator/verdicts.h"

namespace rankwatch {
namespace {

// A job's clock needs batches more often than this, even from a single agent.
constexpr absl::Duration kMaxSharedPace = absl::Milliseconds(400);

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// One agent's stream. Verdicts that wait for their turn are merged into one, so an agent that does
// not read costs no more memory than one that does.
class Stream final : public grpc::ServerBidiReactor<proto::AgentMessage, proto::Verdict>,
                     public Job::Listener {
 public:
  Stream(Jobs& jobs, std::string peer, const absl::Status& admitted)
      : jobs_(jobs), peer_(std::move(peer)) {
    admitted.ok() ? ReadNext() : Refuse(admitted);
  }

  void Send(proto::Verdict verdict) override {
    const absl::Duration pace = std::min(kPacePerAgent * jobs_.agents(), kMaxSharedPace);
    verdict.set_pace_ns(std::max<uint64_t>(verdict.pace_ns(), absl::ToInt64Nanoseconds(pace)));
    {
      const absl::MutexLock lock(mutex_);
      if (waiting_) Supersede(*waiting_, verdict);
      waiting_ = std::move(verdict);
      if (std::exchange(writing_, true)) return;
    }
    WriteNext();
  }

  void Refuse(const absl::Status& why) override {
    {
      const absl::MutexLock lock(mutex_);
      if (!refusal_.ok()) return;
      refusal_ = why;
      if (jobs_.observer() != nullptr) jobs_.observer()->Refused(peer_, why);
      if (std::exchange(writing_, true)) return;
    }
    WriteNext();
  }

 private:
  // A message that is too large or cannot be parsed ends the reading, as the agent's end does.
  void OnReadDone(bool ok) override {
    if (seat_ == nullptr) {
      if (!ok || !message_->has_hello()) {
        return Refuse(absl::InvalidArgumentError("a stream must start with a hello"));
      }
      auto seat = jobs_.Enter(*this, message_->hello());
      if (!seat.ok()) return Refuse(seat.status());
      seat_ = *std::move(seat);
    } else if (ok) {
      may_end_ |= message_->batch().last();
      seat_->Add(*message_);
    } else {
      proto::Verdict last = std::exchange(seat_, nullptr)->Leave();
      if (may_end_) return Send(std::move(last));
      return Refuse(jobs_.abandoned()
                        ? absl::UnavailableError("the coordinator is ending")
                        : absl::InvalidArgumentError("a message was malformed or too large, or the "
                                                     "stream ended before its last batch"));
    }
    ReadNext();
  }

  void ReadNext() {
    arena_.Reset();
    message_ = google::protobuf::Arena::Create<proto::AgentMessage>(&arena_);
    StartRead(message_);
  }

  // After a failed write the later ones fail too, and the last of them ends the stream.
  void OnWriteDone(bool) override {
    if (verdict_.last()) return Finish(grpc::Status::OK);
    verdict_.clear_report();
    WriteNext();
  }

  void OnDone() override { delete this; }

  // `writing_` stays set once the stream is finished.
  void WriteNext() {
    absl::Status refusal;
    {
      const absl::MutexLock lock(mutex_);
      refusal = refusal_;
      if (refusal.ok()) {
        writing_ = waiting_.has_value();
        if (!writing_) return;
        verdict_ = *std::exchange(waiting_, std::nullopt);
      }
    }
    refusal.ok() ? StartWrite(&verdict_) : Finish(ToGrpc(refusal));
  }

  Jobs& jobs_;
  const std::string peer_;
  std::unique_ptr<Jobs::Seat> seat_;
  bool may_end_ = false;
  google::protobuf::Arena arena_;
  proto::AgentMessage* message_ = nullptr;
  proto::Verdict verdict_;  // Owned by whoever set `writing_`.

  absl::Mutex mutex_;
  std::optional<proto::Verdict> waiting_ ABSL_GUARDED_BY(mutex_);
  absl::Status refusal_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace

absl::Status CoordinatorService::Admit(const grpc::CallbackServerContext& context) const {
  if (token_.empty()) return absl::OkStatus();
  const auto given = context.client_metadata().find("authorization");
  if (given == context.client_metadata().end()) {
    return absl::UnauthenticatedError("a token is needed; set --token-file or RANKWATCH_TOKEN");
  }
  const std::string expected = "Bearer " + token_;
  const bool right = given->second.size() == expected.size() &&
                     CRYPTO_memcmp(given->second.data(), expected.data(), expected.size()) == 0;
  return right ? absl::OkStatus() : absl::UnauthenticatedError("the token is wrong");
}

grpc::ServerBidiReactor<proto::AgentMessage, proto::Verdict>* CoordinatorService::Watch(
    grpc::CallbackServerContext* context) {
  return new Stream(jobs_, context->peer(), Admit(*context));
}

grpc::ServerUnaryReactor* CoordinatorService::Status(grpc::CallbackServerContext* context,
                                                     const proto::StatusRequest* request,
                                                     proto::StatusReply* reply) {
  absl::Status status = Admit(*context);
  if (status.ok()) {
    absl::StatusOr<proto::StatusReply> answer = jobs_.Status(*request);
    status = answer.status();
    if (answer.ok()) *reply = *std::move(answer);
  } else if (jobs_.observer() != nullptr) {
    jobs_.observer()->Refused(context->peer(), status);
  }
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(ToGrpc(status));
  return reactor;
}

}  // namespace rankwatch
