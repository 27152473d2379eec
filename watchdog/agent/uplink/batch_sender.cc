#include "watchdog/agent/uplink/batch_sender.h"

#include <iterator>
#include <memory>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/time/time.h"
#include "watchdog/wire/merge.h"

namespace rankwatch {
namespace {

// Some empty batches are stored too, so that the trace of a killed job shows how long it hung.
constexpr absl::Duration kStoredHeartbeat = absl::Milliseconds(500);

constexpr size_t kBatchBytes = size_t{1} << 20;

}  // namespace

BatchSender::BatchSender(proto::Hello hello, Uplink& uplink, trace::Writer* trace)
    : hello_(std::move(hello)), uplink_(uplink), trace_(trace) {
  StoreHello();
}

void BatchSender::Offer(std::vector<proto::Event> events, Awaited awaited, absl::Duration heartbeat,
                        absl::Time now) {
  const Awaited before = std::exchange(awaited_, std::move(awaited));
  if (unsent_.empty()) unsent_.swap(events);
  absl::c_move(events, std::back_inserter(unsent_));
  // A gate's batch does not put off the agent's turn, or all agents would come to send at once.
  const bool turn = now >= next_turn_ && (!unsent_.empty() || now - last_sent_ >= heartbeat);
  if (turn) next_turn_ = now + uplink_.pace();
  if (turn || (!awaited_.empty() && (awaited_ != before || !unsent_.empty()))) Flush(now);
}

void BatchSender::Flush(absl::Time now, bool last) {
  std::vector<proto::Event> events = MergeCalls(std::exchange(unsent_, {}));
  auto event = events.begin();
  do {
    const auto message = std::make_shared<proto::AgentMessage>();
    proto::Batch& batch = *message->mutable_batch();
    for (size_t bytes = 0; event != events.end() && bytes < kBatchBytes; ++event) {
      bytes += event->ByteSizeLong();
      *batch.add_events() = std::move(*event);
    }
    NameCallersOnce(batch);
    batch.set_number(++batches_);
    batch.set_time_ns(absl::ToUnixNanos(now));
    if (job_time_offset_ns_) batch.set_job_time_ns(batch.time_ns() + *job_time_offset_ns_);
    batch.set_last(last && event == events.end());
    batch.mutable_awaited()->insert(awaited_.begin(), awaited_.end());
    batch.set_saved_for(saved_for_);
    last_sent_ = now;
    if (trace_ != nullptr) Store(*message);
    uplink_.Send(message, last_sent_);
  } while (event != events.end());
}

void BatchSender::Take(const proto::Verdict& verdict, bool has_error, absl::Time now) {
  job_time_offset_ns_ = verdict.job_time_ns() - absl::ToUnixNanos(now);
  agents_running_ = verdict.agents_running();
  if (trace_ != nullptr) trace_->SetPinned(has_error);
  if (verdict.run() == 0 || verdict.run() == hello_.run()) return;
  hello_.set_run(verdict.run());
  StoreHello();
}

void BatchSender::StoreHello() {
  proto::AgentMessage message;
  *message.mutable_hello() = hello_;
  if (trace_ != nullptr) trace_->Append(message);
}

// A trace has numbers of its own, so that a reader can tell whether damage has cost it any events.
void BatchSender::Store(proto::AgentMessage& message) {
  proto::Batch& batch = *message.mutable_batch();
  const bool news = !batch.events().empty() || batch.last();
  if (!news && last_sent_ - last_stored_ < kStoredHeartbeat) return;
  last_stored_ = last_sent_;
  batch.set_number(batches_stored_ += news);
  batch.set_agents(agents_running_);
  trace_->Append(message);
  batch.set_number(batches_);
  batch.clear_agents();
}

}  // namespace rankwatch
