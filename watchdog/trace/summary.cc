#include "watchdog/trace/summary.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "watchdog/wire/calls.h"

namespace rankwatch::trace {
namespace {

using proto::Event;

constexpr size_t kEntryBytes = 128;
constexpr size_t kDefinitionBatchBytes = size_t{1} << 20;
constexpr size_t kEndedKept = 128, kTaggedKept = 4096;
constexpr size_t kMinSweep = 1024;

// Zero for a collective. The tag is the upper half.
uint64_t ChannelOf(const proto::Signature& signature) {
  if (!IsTransfer(signature)) return 0;
  return uint64_t{static_cast<uint32_t>(signature.tag())} << 32 |
         (static_cast<uint32_t>(signature.peer()) + 2) << 1 |
         (signature.operation() == proto::SEND);
}

bool IsDefinition(Event::WhatCase what) { return what == Event::kKeyList || what == Event::kSite; }

// Whether the event after a call leaves nothing of it in a summary.
bool Replaces(const Event& next, const proto::Call& call) {
  return Continues(next) && !next.call().discarded() &&
         ChannelOf(next.call().signature()) == ChannelOf(call.signature());
}

// The ordinal below which all but the latest `kept` lie.
uint64_t Threshold(std::vector<uint64_t> ordinals, size_t kept) {
  if (ordinals.size() <= kept) return 0;
  std::ranges::nth_element(ordinals, ordinals.end() - kept);
  return *(ordinals.end() - kept);
}

}  // namespace

void Summary::Add(const proto::Batch& batch) {
  last_.set_number(std::max(last_.number(), batch.number()));
  last_.set_time_ns(batch.time_ns());
  last_.set_job_time_ns(batch.job_time_ns());
  last_.set_last(batch.last());
  for (int i = 0, named = 0; i < batch.events_size(); ++i) {
    const Event& event = batch.events(i);
    if (!Continues(event)) named = i;
    if (!event.has_call()) {
      Add(event);
    } else if (i + 1 == batch.events_size() || !Replaces(batch.events(i + 1), event.call())) {
      AddCall(event, batch.events(named));
    }
  }
  if (entries_.size() >= std::max(sweep_at_, kMinSweep)) Sweep();
}

void Summary::AddCall(const Event& event, const Event& callers) {
  const proto::Call& call = event.call();
  if (call.discarded() || !callers.has_call()) return;
  const auto shared = std::make_shared<const Event>(event);
  const size_t bytes = event.ByteSizeLong() / (1 + callers.call().also_ranks_size());
  ForEachCaller(callers, [&](uint64_t process, int rank) {
    Keep({Event::kCall, process, call.communicator(), rank, ChannelOf(call.signature())}, shared,
         bytes);
  });
}

void Summary::Add(const Event& event) {
  Key key = {event.what_case(), event.process()};
  switch (key.what) {
    case Event::kKeyList:
    case Event::kSite: {
      key = {.what = key.what,
             .which = event.has_site() ? event.site().id() : event.key_list().id()};
      // Each process defines them again, and only a site that has been looked up says more.
      const bool known = entries_.contains(key);
      if (known ? event.site().code().empty() : definition_bytes_ > max_bytes_ / 2) return;
      definition_bytes_ += known ? 0 : kEntryBytes + event.ByteSizeLong();
      break;
    }
    case Event::kJoin:
      key.communicator = event.join().communicator();
      key.rank = event.join().rank();
      break;
    case Event::kLeave:
      key.communicator = event.leave().communicator();
      key.rank = event.leave().rank();
      break;
    case Event::kAlias:
      key.communicator = event.alias().alias();
      break;
    case Event::kDevice:
      key.communicator = event.device().communicator();
      key.which = event.device().local_rank();
      break;
    case Event::kMark:
      key.which = event.mark().kind();
      break;
    case Event::kNote:
      key.which = event.note().kind() != proto::Note::NOT_WATCHED
                      ? static_cast<size_t>(event.note().kind())
                      : 64 + std::hash<std::string>()(event.note().text()) % 64;
      break;
    case Event::kEnding:
      key.which = event.ending().kind();
      break;
    case Event::kGroup:
    case Event::kStacks:
    case Event::kNonFinite:
    case Event::kReplica:
      return;
    default:
      break;
  }
  Keep(key, std::make_shared<const Event>(event), event.ByteSizeLong());
}

void Summary::Keep(const Key& key, std::shared_ptr<const Event> event, size_t bytes) {
  bytes += kEntryBytes;
  const auto old = entries_.find(key);
  if (old != entries_.end()) bytes_ -= old->second.bytes;
  if (bytes_ + bytes > max_bytes_) {
    lossy_ = true;
    if (old != entries_.end()) entries_.erase(old);
    return;
  }
  bytes_ += bytes;
  Entry& entry = old != entries_.end() ? old->second : entries_[key];
  entry = Entry{++ordinal_, number(), bytes, std::move(event)};
}

void Summary::Sweep() {
  std::vector<uint64_t> exits, leaves, tagged;
  const auto is_tagged = [](const Key& key) { return key.what == Event::kCall && key.which >> 32; };
  for (const auto& [key, entry] : entries_) {
    if (key.what == Event::kExited) exits.push_back(entry.ordinal);
    if (key.what == Event::kLeave) leaves.push_back(entry.ordinal);
    if (is_tagged(key)) tagged.push_back(entry.ordinal);
  }
  const uint64_t exits_from = Threshold(exits, kEndedKept);
  const uint64_t leaves_from = Threshold(leaves, kEndedKept);
  const uint64_t tagged_from = Threshold(tagged, kTaggedKept);
  lossy_ |= tagged_from != 0;

  absl::flat_hash_set<uint64_t> ended;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, uint64_t> left;
  for (const auto& [key, entry] : entries_) {
    if (key.what == Event::kExited && entry.ordinal < exits_from) ended.insert(key.process);
    if (key.what == Event::kLeave && entry.ordinal < leaves_from) {
      uint64_t& when = left[{key.process, key.communicator}];
      when = std::max(when, entry.ordinal);
    }
  }
  absl::erase_if(entries_, [&](const auto& item) {
    const auto& [key, entry] = item;
    const auto leave = left.find({key.process, key.communicator});
    const bool old =
        ended.contains(key.process) ||
        (key.communicator != 0 && leave != left.end() && entry.ordinal <= leave->second) ||
        (is_tagged(key) && entry.ordinal < tagged_from);
    if (old) bytes_ -= entry.bytes;
    return old;
  });
  sweep_at_ = 2 * entries_.size();
}

Event Summary::Restore(const Key& key, const Entry& entry,
                       absl::FunctionRef<uint64_t(uint64_t)> verified) const {
  Event event = *entry.event;
  if (event.has_call()) {
    event.set_process(key.process);
    event.mutable_call()->set_rank(key.rank);
    event.mutable_call()->clear_also_ranks();
    event.mutable_call()->clear_also_processes();
  } else if (event.has_join()) {
    proto::Join& join = *event.mutable_join();
    const auto last = entries_.find({Event::kCall, key.process, key.communicator, key.rank});
    const bool called = last != entries_.end() && last->second.ordinal > entry.ordinal;
    const uint64_t sequence = called ? last->second.event->call().sequence() : 0;
    if (sequence > 0) join.set_resumes_after(sequence - 1);
    join.set_verified(std::max({join.verified(), sequence, verified(key.communicator)}));
  }
  return event;
}

std::vector<proto::Batch> Summary::Since(uint64_t known,
                                         absl::FunctionRef<uint64_t(uint64_t)> verified) const {
  std::vector<const std::pair<const Key, Entry>*> items;
  for (const auto& item : entries_) {
    if (known == 0 || item.second.batch > known) items.push_back(&item);
  }
  std::ranges::sort(items, {}, [](const auto* item) { return item->second.ordinal; });

  // A join must not come twice, so all but the definitions are in one batch.
  std::vector<proto::Batch> batches;
  proto::Batch state = last_;
  state.set_summary(true);
  size_t room = 0;
  for (const auto* item : items) {
    const auto& [key, entry] = *item;
    if (!IsDefinition(key.what)) {
      *state.add_events() = Restore(key, entry, verified);
      continue;
    }
    if (entry.bytes > room) {
      batches.emplace_back().set_job_time_ns(last_.job_time_ns());
      room = std::max(kDefinitionBatchBytes, entry.bytes);
    }
    room -= entry.bytes;
    *batches.back().add_events() = *entry.event;
  }
  for (const auto& [key, entry] : entries_) {
    if (!lossy_ || key.what != Event::kStarted) continue;
    Event& gap = *state.add_events();
    gap.set_process(key.process);
    gap.mutable_dropped();
  }
  batches.push_back(std::move(state));
  return batches;
}

}  // namespace rankwatch::trace
