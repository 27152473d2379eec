#include "watchdog/analysis/model/job_model.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

namespace rankwatch {
namespace {

constexpr int64_t kProcessBytes = 12 << 10, kEntryBytes = 512;

}  // namespace

void JobModel::Tick(absl::Time now) {
  for (auto& [process, life] : lives) {
    if (!life.gone()) life.unmet.clear();
  }
  for (auto& [id, claims] : groups_) {
    counters.revision += claims.Settle(now);
    if (claims.proof()) Close(claims.proof()->process);
  }
  for (auto entry = communicators_.begin(); entry != communicators_.end();) {
    auto& [id, tracked] = *entry;
    counters.revision += tracked.claims.Settle(now);
    if (tracked.claims.proof()) {
      Close(tracked.claims.proof()->process);
      ++entry;
      continue;
    }
    if (const uint64_t witness = tracked.communicator->HaltedBy()) Close(witness);
    const uint64_t verified = tracked.communicator->verified();
    counters.revision += tracked.communicator->Tick(now);
    if (tracked.communicator->verified() != verified) Publish(id, tracked);
    tracked.communicator->ListUnmetCalls(policy.youngest_wait(), now, lives);
    if (const auto call = tracked.native ? tracked.communicator->Unanswered() : std::nullopt) {
      *tracked.unanswered.emplace().wait.add_calls() = *call;
      tracked.unanswered->wait.set_step(-1);
      tracked.evidence = true;
    }
    const bool finished = tracked.communicator->finished() && !tracked.evidence;
    if (finished) connected.Forget(id);
    if (finished) replicas.Forget(id);
    if (finished) tally_.unchecked += tracked.communicator->pending();
    if (finished && tracked.alias) aliases_.erase(*tracked.alias);
    entry = finished ? communicators_.erase(entry) : std::next(entry);
  }
}

void JobModel::OpenGates(uint64_t communicator) {
  const auto entry = communicators_.find(Resolve(communicator));
  entry->second.communicator->StopExpectingLaggards();
  Publish(entry->first, entry->second);
  ++gate_timeouts_;
}

const Communicator* JobModel::find(uint64_t id) const {
  const auto entry = communicators_.find(Resolve(id));
  const bool known = entry != communicators_.end() && entry->second.communicator;
  return known ? &*entry->second.communicator : nullptr;
}

void JobModel::ForEachCommunicator(absl::FunctionRef<void(const Communicator&)> visit) const {
  for (const auto& [id, tracked] : communicators_) {
    if (tracked.communicator) visit(*tracked.communicator);
  }
}

void JobModel::ForEachGroup(absl::FunctionRef<void(const GroupClaims&)> visit) const {
  for (const auto& [id, claims] : groups_) visit(claims);
  for (const auto& [id, tracked] : communicators_) visit(tracked.claims);
}

void JobModel::ForEachUnanswered(
    absl::FunctionRef<void(uint64_t, const StandingWait&)> visit) const {
  for (const auto& [id, tracked] : communicators_) {
    if (!tracked.unanswered) continue;
    const int caller = tracked.unanswered->wait.calls(0).rank();
    const uint64_t process = tracked.communicator->who(caller)->process;
    if (!life(process).closed) visit(process, *tracked.unanswered);
  }
}

bool JobModel::InACommunicator(uint64_t process) const {
  const auto held = memberships_.find(process);
  return held != memberships_.end() && !held->second.empty();
}

std::optional<Participant> JobModel::RankOfThread(uint64_t process, uint32_t thread) const {
  const auto rank = thread_ranks_.find({process, thread});
  const Participant who = {process, rank == thread_ranks_.end() ? 0 : rank->second};
  return processes.Knows(who) ? std::optional(who) : std::nullopt;
}

void JobModel::AddTotals(proto::Report& report) const {
  report.set_world_size(processes.world_size());
  report.set_ranks_seen(processes.ranks_seen());
  report.set_operations_checked(tally_.checked);
  if (last_update_) *report.mutable_last_update() = *last_update_;

  uint64_t incomplete = tally_.unchecked;
  ForEachCommunicator([&](const Communicator& each) { incomplete += each.pending(); });
  const auto unchecked = [&](uint64_t count, std::string_view what) {
    if (count > 0) report.add_unchecked(absl::StrCat(what, ": ", count));
  };
  if (!policy.post_mortem) {
    unchecked(report.world_size() - std::min(report.world_size(), report.ranks_seen()),
              "ranks that were never seen");
  }
  unchecked(incomplete, "calls that were not seen on every rank");
  unchecked(tally_.after_capture, "calls after a CUDA graph was captured on their communicator");
  unchecked(tally_.from_any_source, "receives by a rank that receives from any source");
  unchecked(dropped_, "records lost to a full journal");
  unchecked(gate_timeouts_, "times that a rank stopped waiting for the check");
  for (const std::string& text : not_watched_) report.add_unchecked(text);
}

int64_t JobModel::bytes() const {
  const auto known = std::max({lives.size(), processes.size(), memberships_.size()});
  const auto entries = communicators_.size() + groups_.size() + aliases_.size();
  return tally_.bytes + replicas.bytes() +
         static_cast<int64_t>(known * kProcessBytes + entries * kEntryBytes + definitions.bytes());
}

void JobModel::ChangeMemberships(uint64_t process,
                                 absl::FunctionRef<void(Communicator&, int)> change) {
  for (const auto& [id, rank] : memberships_[process]) {
    const auto entry = communicators_.find(Resolve(id));
    if (entry == communicators_.end() || !entry->second.communicator) continue;
    change(*entry->second.communicator, rank);
    Publish(entry->first, entry->second);
  }
}

void JobModel::Close(uint64_t process, absl::Time stopped_at) {
  if (const Life& known = life(process); known.closed && known.stopped_at <= stopped_at) return;
  for (const uint64_t each : connected.MembersWith(process)) {
    Life& life = lives[each];
    life.closed = true;
    life.stopped_at = std::min(life.stopped_at, stopped_at);
  }
  closed_ = true;
}

void JobModel::KeepAsEvidence(const proto::Wait& wait) {
  for (const proto::AwaitedCall& call : wait.calls()) {
    const auto entry = communicators_.find(Resolve(call.communicator()));
    if (entry != communicators_.end()) entry->second.evidence = true;
  }
}

void JobModel::Publish(uint64_t id, const Tracked& tracked) {
  verified_[id] = tracked.communicator->verified();
  if (tracked.alias) verified_[*tracked.alias] = tracked.communicator->verified();
}

uint64_t JobModel::Resolve(uint64_t id) const {
  const auto alias = aliases_.find(id);
  return alias == aliases_.end() ? id : alias->second;
}

}  // namespace rankwatch
