#include "tests/simulation/network.h"

#include <algorithm>

#include "watchdog/coordinator/job_clock.h"
#include "watchdog/wire/merge.h"

namespace rankwatch::simulation {
namespace {

constexpr int kHeartbeatMs = 100;
constexpr size_t kResent = 3;

absl::Time TimeOf(int ms) { return JobClock::kStart + absl::Milliseconds(ms); }

}  // namespace

Node::Node(std::vector<int> own, proto::Hello hello, Job& job, Ranks& ranks, Random& random)
    : own_(std::move(own)),
      hello_(std::move(hello)),
      job_(&job),
      ranks_(ranks),
      random_(random),
      max_delay_ms_(random.OneIn(3) ? 800 : 50),
      breaks_at_ms_(random.OneIn(4) ? random.Between(0, 3000) : kForeverMs) {
  job_->Attach(*this, hello_, TimeOf(0));
}

void Node::Run(int now_ms) {
  if (!closed_) Gather(now_ms);
  if (!done_) Deliver(now_ms);
}

void Node::Gather(int now_ms) {
  const bool look = now_ms >= next_look_ms_;
  if (look) {
    next_look_ms_ = now_ms + kHeartbeatMs;
    for (const auto& [process, request] : std::exchange(stack_requests_, {})) {
      for (const int rank : own_) {
        if (Ranks::ProcessOf(rank) == process) ranks_.AnswerForStacks(rank, request);
      }
    }
  }
  std::vector<proto::Event> events;
  for (const int rank : own_)
    std::ranges::move(ranks_.TakeEvents(rank, look), back_inserter(events));
  if (events.empty() && !look) return;
  std::ranges::stable_sort(events, {}, &proto::Event::time_ns);
  proto::Batch batch;
  for (proto::Event& event : MergeCalls(std::move(events))) *batch.add_events() = std::move(event);
  NameCallersOnce(batch);
  closed_ = std::ranges::all_of(own_, [&](int rank) { return ranks_.ended(rank); });
  batch.set_number(++batches_);
  batch.set_time_ns(1 + now_ms * uint64_t{1'000'000});
  batch.set_last(closed_);
  if (backlog_) {
    auto message = std::make_shared<proto::AgentMessage>();
    *message->mutable_batch() = batch;
    backlog_->Add(std::move(message));
  }
  in_flight_.emplace_back(now_ms + random_.Between(0, max_delay_ms_), std::move(batch));
}

void Node::NoticeRestart(Job& job, int now_ms) {
  job_ = &job;
  restarted_ = true;
  breaks_at_ms_ = kForeverMs;
  mended_at_ms_ = now_ms + random_.Between(0, 2500);
  delivered_.clear();
}

void Node::Deliver(int now_ms) {
  if (now_ms >= breaks_at_ms_) {
    job_->Detach(*this, TimeOf(now_ms));
    breaks_at_ms_ = kForeverMs;
    mended_at_ms_ = now_ms + random_.Between(0, 800);
  }
  if (mended_at_ms_) {
    if (now_ms < *mended_at_ms_) return;
    mended_at_ms_.reset();
    job_->Attach(*this, hello_, TimeOf(now_ms));
    for (const proto::Batch& batch : delivered_) job_->Add(*this, batch, TimeOf(now_ms));
    for (uint64_t sent = 0; restarted_ && sent < batches_;) {
      for (const SharedMessage& message : backlog_->After(sent)) {
        job_->Add(*this, message->batch(), TimeOf(now_ms));
        sent = message->batch().number();
      }
    }
  }
  for (; !in_flight_.empty() && in_flight_.front().first <= now_ms; in_flight_.pop_front()) {
    const proto::Batch& batch = delivered_.emplace_back(std::move(in_flight_.front().second));
    job_->Add(*this, batch, TimeOf(now_ms));
    if (random_.OneIn(20)) job_->Add(*this, batch, TimeOf(now_ms));
    if (delivered_.size() > kResent) delivered_.pop_front();
  }
  done_ = closed_ && in_flight_.empty();
  if (done_) Send(job_->Detach(*this, TimeOf(now_ms)));
}

void Node::Send(proto::Verdict verdict) {
  if (backlog_) backlog_->Take(verdict);
  if (verdict.has_report()) report_ = std::move(*verdict.mutable_report());
  stack_requests_.insert(stack_requests_.end(), verdict.stack_requests().begin(),
                         verdict.stack_requests().end());
}

}  // namespace rankwatch::simulation
