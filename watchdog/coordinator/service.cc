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
    if (job_ == nullptr) {
      if (!ok || !message_.has_hello()) {
        return Finish({grpc::INVALID_ARGUMENT, "a stream must start with a hello"});
      }
      job_ = service_.Enter(message_.hello());
      job_->Attach(*this);
    } else if (ok) {
      job_->Add(*this, message_.batch(), absl::Now());
    } else {
      proto::Verdict last = job_->Detach(*this, absl::Now());
      service_.Exit(*job_, last.report());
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
  std::shared_ptr<Job> job_;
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

std::shared_ptr<Job> CoordinatorService::Enter(const proto::Hello& hello) {
  const absl::MutexLock lock(mutex_);
  LiveJob& live = jobs_[hello.job()];
  if (live.agents++ == 0) live.job = std::make_shared<Job>(hello);
  return live.job;
}

void CoordinatorService::Exit(const Job& job, const proto::Report& report) {
  {
    const absl::MutexLock lock(mutex_);
    if (--jobs_[job.name()].agents > 0) return;
    jobs_.erase(job.name());
  }
  if (sink_) sink_(report);
}

}  // namespace rankwatch
