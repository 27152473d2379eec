#include "watchdog/analysis/analysis.h"

#include <algorithm>
#include <vector>

#include "absl/strings/str_cat.h"

namespace rankwatch {
namespace {

using proto::Event;
using proto::Finding;

constexpr absl::Duration kTickInterval = absl::Milliseconds(50);
constexpr size_t kMaxNotWatched = 20;
constexpr size_t kMaxFindings = 20;
constexpr int kMaxLocations = 64;

void ListCulprits(Finding& finding) {
  auto& locations = *finding.mutable_culprit_locations();
  std::ranges::stable_sort(locations, {}, &proto::RankLocation::rank);
  for (const proto::RankLocation& location : locations) {
    if (finding.culprits().empty() || *finding.culprits().rbegin() != location.rank()) {
      finding.add_culprits(location.rank());
    }
  }
  if (locations.size() > kMaxLocations) {
    locations.DeleteSubrange(kMaxLocations, locations.size() - kMaxLocations);
  }
}

}  // namespace

Analysis::Analysis(absl::Span<const int> tolerated) {
  job_.tolerated.insert(tolerated.begin(), tolerated.end());
}

void Analysis::Add(const proto::Batch& batch, absl::Time now) {
  for (const Event& event : batch.events()) {
    Add(event, {++events_, event.process(), event.time_ns(), batch.time_ns(), now});
  }
  if (now >= next_tick_) Tick(now);
}

void Analysis::Add(const Event& event, const Proof& proof) {
  const uint64_t process = event.process();
  switch (event.what_case()) {
    case Event::kCall: {
      const auto entry = communicators_.find(Resolve(event.call().communicator()));
      if (entry == communicators_.end() || !entry->second.communicator) return;
      Communicator& communicator = *entry->second.communicator;
      const uint64_t verified = communicator.verified();
      revision_ += communicator.Add(event.call(), proof);
      if (communicator.verified() != verified) Publish(entry->first, entry->second);
      return;
    }
    case Event::kJoin:
      return Join(event.join(), proof);
    case Event::kLeave:
      memberships_[process].erase({event.leave().communicator(), event.leave().rank()});
      return Leave(process, event.leave().communicator(), event.leave().rank());
    case Event::kExited:
      for (const auto& [id, rank] : memberships_[process]) Leave(process, id, rank);
      memberships_.erase(process);
      return;
    case Event::kAlias:
      // If the new ranks were seen first, they and the old ranks are each compared among
      // themselves.
      if (!communicators_.contains(event.alias().alias())) {
        aliases_[event.alias().alias()] = event.alias().communicator();
      }
      return;
    case Event::kGroup:
      return Declare(event.group(), proof);
    case Event::kStarted:
      return job_.processes.Start(process, event.started());
    case Event::kDevice:
      return job_.processes.Add(process, event.device());
    case Event::kKeyList:
      return job_.definitions.Add(event.key_list());
    case Event::kSite:
      return job_.definitions.Add(event.site());
    case Event::kMark:
      return Mark(event.mark());
    case Event::kNote:
      if (event.note().kind() != proto::Note::NOT_WATCHED) {
        return job_.processes.Add(process, event.note());
      }
      if (not_watched_.size() < kMaxNotWatched) not_watched_.insert(event.note().text());
      return;
    case Event::kDropped:
      dropped_ += event.dropped().records();
      return;
    case Event::WHAT_NOT_SET:
      return;
  }
}

void Analysis::Join(const proto::Join& join, const Proof& proof) {
  if (join.rank() < 0 || join.rank() >= join.size() || join.size() > kMaxRanks) return;
  const Participant who = {proof.process, join.local_rank()};
  job_.processes.Join(proof.process, join);

  const uint64_t id = Resolve(join.communicator());
  Tracked& tracked = communicators_[id];
  if (id != join.communicator()) tracked.alias = join.communicator();
  revision_ += tracked.claims.Add(who, join, proof);
  if (tracked.claims.proof()) return;
  if (!tracked.communicator || tracked.communicator->size() != join.size()) {
    tracked.communicator.emplace(join.size(), job_, tally_);
  }
  if (tracked.communicator->Join(join.rank(), who)) {
    memberships_[proof.process].insert({join.communicator(), join.rank()});
  }
  // A rank that comes late must hear how far the others have come.
  Publish(id, tracked);
}

void Analysis::Leave(uint64_t process, uint64_t communicator, int rank) {
  const auto entry = communicators_.find(Resolve(communicator));
  if (entry == communicators_.end() || !entry->second.communicator) return;
  if (const std::optional<Participant> who = entry->second.communicator->Leave(rank, process)) {
    job_.processes.Leave(*who);
    entry->second.claims.Withdraw(rank);
    Publish(entry->first, entry->second);
  }
}

void Analysis::Declare(const proto::Group& group, const Proof& proof) {
  const Participant who = {proof.process};
  if (!job_.processes.Knows(who)) return;
  GroupClaims& claims = groups_[group.id()];
  revision_ += claims.Add(who, group, proof);
  if (claims.unanimous()) groups_.erase(group.id());
}

void Analysis::Mark(const proto::Mark& mark) {
  gate_timeouts_ += mark.kind() == proto::Mark::GATE_TIMED_OUT;
  const bool checked = mark.kind() == proto::Mark::CHECKED_UPDATE;
  if ((!checked && mark.kind() != proto::Mark::UNCHECKED_UPDATE) || mark.step() < 0) return;
  if (!last_update_ || mark.step() > last_update_->step()) {
    last_update_.emplace().set_step(mark.step());
    last_update_->set_checked(true);
  }
  if (mark.step() == last_update_->step() && !checked) last_update_->set_checked(false);
}

void Analysis::Tick(absl::Time now) {
  next_tick_ = now + kTickInterval;
  for (auto& [id, claims] : groups_) revision_ += claims.Settle(now);
  for (auto entry = communicators_.begin(); entry != communicators_.end();) {
    auto& [id, tracked] = *entry;
    revision_ += tracked.claims.Settle(now);
    if (tracked.claims.proof()) {
      ++entry;
      continue;
    }
    const uint64_t verified = tracked.communicator->verified();
    revision_ += tracked.communicator->Tick(now);
    if (tracked.communicator->verified() != verified) Publish(id, tracked);
    const bool finished = tracked.communicator->finished();
    if (finished) tally_.unchecked += tracked.communicator->pending();
    if (finished && tracked.alias) aliases_.erase(*tracked.alias);
    entry = finished ? communicators_.erase(entry) : std::next(entry);
  }
}

void Analysis::Publish(uint64_t id, const Tracked& tracked) {
  verified_[id] = tracked.communicator->verified();
  if (tracked.alias) verified_[*tracked.alias] = tracked.communicator->verified();
}

uint64_t Analysis::Resolve(uint64_t id) const {
  const auto alias = aliases_.find(id);
  return alias == aliases_.end() ? id : alias->second;
}

proto::Report Analysis::Report() const {
  proto::Report report;
  report.set_format(kReportFormat);
  report.set_world_size(job_.processes.world_size());
  report.set_ranks_seen(job_.processes.ranks_seen());
  report.set_operations_checked(tally_.checked);
  if (last_update_) *report.mutable_last_update() = *last_update_;

  std::vector<OrderedFinding> findings;
  const auto add_claims = [&](const GroupClaims& claims) {
    if (!claims.proof()) return;
    findings.push_back(
        {claims.proof()->ordinal, claims.Describe(job_.processes, job_.definitions)});
  };
  uint64_t incomplete = tally_.unchecked;
  for (const auto& [id, claims] : groups_) add_claims(claims);
  for (const auto& [id, tracked] : communicators_) {
    add_claims(tracked.claims);
    if (!tracked.communicator) continue;
    tracked.communicator->AppendFindings(findings);
    incomplete += tracked.communicator->pending();
  }
  std::ranges::sort(findings, {}, [](const OrderedFinding& entry) {
    return std::pair(entry.finding.severity(), entry.ordinal);
  });
  findings.resize(std::min(findings.size(), kMaxFindings));
  for (OrderedFinding& entry : findings) {
    ListCulprits(entry.finding);
    *report.add_findings() = std::move(entry.finding);
  }

  const auto unchecked = [&](uint64_t count, std::string_view what) {
    if (count > 0) report.add_unchecked(absl::StrCat(what, ": ", count));
  };
  unchecked(report.world_size() - std::min(report.world_size(), report.ranks_seen()),
            "ranks that were never seen");
  unchecked(incomplete, "calls that were not seen on every rank");
  unchecked(tally_.from_any_source, "receives by a rank that receives from any source");
  unchecked(dropped_, "records lost to a full journal");
  unchecked(gate_timeouts_, "times that a rank stopped waiting for the check");
  for (const std::string& text : not_watched_) report.add_unchecked(text);
  return report;
}

}  // namespace rankwatch
