#include "watchdog/agent/uplink/backlog.h"

#include <algorithm>
#include <utility>

#include "watchdog/wire/calls.h"

namespace rankwatch {
namespace {

// Workers come and go in batches that are small, but that take far more memory than their size.
constexpr size_t kExitsKept = 64;

}  // namespace

void Backlog::Add(SharedMessage batch) {
  Kept kept = {.bytes = batch->ByteSizeLong()};
  for (const proto::Event& event : batch->batch().events()) {
    kept.exits += event.has_exited();
    if (event.has_join()) ++progress_[event.join().communicator()].ranks;
    if (event.has_leave() && --progress_[event.leave().communicator()].ranks <= 0) {
      progress_.erase(event.leave().communicator());
    }
    if (event.has_call() && !event.call().discarded() && !IsTransfer(event.call().signature())) {
      uint64_t& last = kept.last_calls[event.call().communicator()];
      last = std::max(last, event.call().sequence());
    }
  }
  kept.message = std::move(batch);
  bytes_ += kept.bytes;
  exits_ += kept.exits;
  kept_.push_back(std::move(kept));
  Trim();
}

void Backlog::Take(const proto::Verdict& verdict) {
  answered_ = verdict.batch();
  most_answered_ = std::max(most_answered_, answered_);
  for (const auto& [communicator, verified] : verdict.verified()) {
    if (const auto progress = progress_.find(communicator); progress != progress_.end()) {
      progress->second.verified = std::max(progress->second.verified, verified);
    }
  }
  Trim();
}

bool Backlog::Verified(const Kept& kept) const {
  return kept.message->batch().number() <= answered_ &&
         std::ranges::all_of(kept.last_calls, [&](const auto& last) {
           const auto progress = progress_.find(last.first);
           return progress == progress_.end() || progress->second.verified >= last.second;
         });
}

void Backlog::Trim() {
  while (bytes_ > max_bytes_ ||
         ((bytes_ > history_bytes_ || exits_ > kExitsKept) && Verified(kept_.front()))) {
    const proto::Batch& batch = kept_.front().message->batch();
    overflowed_ |= batch.number() > most_answered_;
    summary_.Add(batch);
    bytes_ -= kept_.front().bytes;
    exits_ -= kept_.front().exits;
    kept_.pop_front();
  }
}

std::vector<SharedMessage> Backlog::After(uint64_t known) const {
  std::vector<SharedMessage> next;
  const auto verified = [&](uint64_t communicator) {
    return progress_.contains(communicator) ? progress_.at(communicator).verified : 0;
  };
  if (known < summary_.number()) {
    for (proto::Batch& batch : summary_.Since(known, verified)) {
      auto message = std::make_shared<proto::AgentMessage>();
      *message->mutable_batch() = std::move(batch);
      next.push_back(std::move(message));
    }
    return next;
  }
  const auto kept = std::ranges::upper_bound(
      kept_, known, {}, [](const Kept& each) { return each.message->batch().number(); });
  if (kept == kept_.end()) return next;
  const proto::Batch& batch = kept->message->batch();
  if (batch.number() > most_answered_ ||
      std::ranges::none_of(batch.events(), &proto::Event::has_join)) {
    return {kept->message};
  }
  // An earlier coordinator has had this batch, and has counted some of the calls that follow.
  const auto again = std::make_shared<proto::AgentMessage>(*kept->message);
  for (proto::Event& event : *again->mutable_batch()->mutable_events()) {
    if (event.has_join()) event.mutable_join()->set_verified(verified(event.join().communicator()));
  }
  return {again};
}

}  // namespace rankwatch
