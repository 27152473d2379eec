#include "watchdog/run/local_link.h"

#include <utility>

#include "absl/base/thread_annotations.h"
#include "absl/synchronization/mutex.h"

namespace rankwatch {
namespace {

class LocalLink final : public Link, private Job::Listener {
 public:
  LocalLink(Jobs& jobs, Wake wake) : jobs_(jobs), wake_(std::move(wake)) {}
  ~LocalLink() override { Close(); }

  void Send(std::shared_ptr<const proto::AgentMessage> message) override {
    if (seat_ != nullptr) return seat_->Add(*message);
    if (!message->has_hello()) return;
    auto seat = jobs_.Enter(*this, message->hello());
    if (!seat.ok()) return End(seat.status());
    seat_ = *std::move(seat);
  }

  size_t queued() const override { return 0; }

  void Close() override {
    if (seat_ != nullptr) Send(std::exchange(seat_, nullptr)->Leave());
    End(absl::OkStatus());
  }

  std::vector<proto::Verdict> TakeVerdicts() override {
    const absl::MutexLock lock(mutex_);
    return std::exchange(verdicts_, {});
  }

  std::optional<absl::Status> ended() const override {
    const absl::MutexLock lock(mutex_);
    return verdicts_.empty() ? end_ : std::nullopt;
  }

 private:
  void Send(proto::Verdict verdict) override {
    const absl::MutexLock lock(mutex_);
    if (end_) return;
    verdicts_.push_back(std::move(verdict));
    if (verdicts_.size() == 1) wake_();
  }

  void Refuse(const absl::Status& why) override { End(why); }

  void End(const absl::Status& status) {
    const absl::MutexLock lock(mutex_);
    if (!end_) end_ = status;
    wake_();
  }

  Jobs& jobs_;
  const Wake wake_;
  std::unique_ptr<Jobs::Seat> seat_;

  mutable absl::Mutex mutex_;
  std::vector<proto::Verdict> verdicts_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Status> end_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Link> LinkLocally(Jobs& jobs, Link::Wake wake) {
  return std::make_unique<LocalLink>(jobs, std::move(wake));
}

}  // namespace rankwatch
