#include "watchdog/coordinator/service.h"

#include <optional>
#include <utility>

#include "absl/time/clock.h"

namespace rankwatch {

// One agent's stream. Verdicts that wait for their turn are merged into one, so an agent that does
// not read costs no more memory than one that does.
class CoordinatorService::Stream final
    : public grpc::ServerBidiReactor<proto::AgentMessage, proto::Verdict>,
      public Job::Listener {
 public:
  explicit Stream(CoordinatorService& service) : service_(service) { StartRead(&message_); }

  void Send(proto::Verdict verdict) override {
    {
      const absl::MutexLock lock(mutex_);
      if (waiting_) {
        verdict.mutable_verified()->insert(waiting_->verified().begin(),
                                           waiting_->verified().end());
        verdict.mutable_stack_requests()->insert(waiting_->stack_requests().begin(),
                                                 waiting_->stack_requests().end());
        if (!verdict.has_report() && waiting_->has_report()) {
          verdict.mutable_report()->Swap(waiting_->mutable_report());
        }
      }
      waiting_ = std::move(verdict);
      if (std::exchange(writing_, true)) return;
    }
    WriteNext();
  }

 private:
  void OnReadDone(bool ok) override {
    if (live_ == nullptr) {
      if (!ok || !message_.has_hello()) {
        return Finish({grpc::INVALID_ARGUMENT, "a stream must start with a hello"});
      }
      live_ = &service_.Enter(message_.hello());
      live_->job.Attach(*this, message_.hello(), Now());
    } else if (ok) {
      live_->job.Add(*this, message_.batch(), Now());
    } else {
      proto::Verdict last = live_->job.Detach(*this, Now());
      service_.Exit(last.report());
      return Send(std::move(last));
    }
    StartRead(&message_);
  }

  // After a failed write the later ones fail too, and the last of them ends the stream.
  void OnWriteDone(bool) override {
    if (verdict_.last()) return Finish(grpc::Status::OK);
    WriteNext();
  }

  void OnDone() override { delete this; }

  absl::Time Now() { return live_->clock.Advance(absl::Now()); }

  void WriteNext() {
    {
      const absl::MutexLock lock(mutex_);
      writing_ = waiting_.has_value();
      if (!writing_) return;
      verdict_ = *std::exchange(waiting_, std::nullopt);
    }
    StartWrite(&verdict_);
  }

  CoordinatorService& service_;
  LiveJob* live_ = nullptr;
  proto::AgentMessage message_;
  proto::Verdict verdict_;  // Owned by whoever set `writing_`.

  absl::Mutex mutex_;
  std::optional<proto::Verdict> waiting_ ABSL_GUARDED_BY(mutex_);
  bool writing_ ABSL_GUARDED_BY(mutex_) = false;
};

grpc::ServerBidiReactor<proto::AgentMessage, proto::Verdict>* CoordinatorService::Watch(
    grpc::CallbackServerContext*) {
  return new Stream(*this);
}

CoordinatorService::LiveJob& CoordinatorService::Enter(const proto::Hello& hello) {
  const absl::MutexLock lock(mutex_);
  LiveJob& live = jobs_.try_emplace({hello.job(), hello.attempt()}, hello).first->second;
  ++live.agents;
  return live;
}

void CoordinatorService::Exit(const proto::Report& report) {
  {
    const absl::MutexLock lock(mutex_);
    const auto live = jobs_.find({report.job(), report.attempt()});
    if (--live->second.agents > 0) return;
    jobs_.erase(live);
  }
  if (sink_) sink_(report);
}

}  // namespace rankwatch
