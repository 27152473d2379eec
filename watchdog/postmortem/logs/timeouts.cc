#include "watchdog/postmortem/logs/timeouts.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/algorithm/container.h"
#include "watchdog/analysis/findings/episodes.h"
#include "watchdog/postmortem/dead_job.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch::logs {
namespace {

using proto::Finding;

constexpr int kMaxWaitsShown = 16;

// A rank that seems to be further ahead than this counts the calls of another group.
constexpr uint64_t kMaxLead = 16;

// The members of a group that the log shows, and the earliest call that one of them timed out in.
struct Group {
  struct Member {
    int rank;
    const Timeout* timeout = nullptr;  // If it is in that call.
    uint64_t made = 0, finished = 0;
  };

  std::vector<Member> members;
  uint64_t sequence = UINT64_MAX;
};

// A line that names no group is taken for the default one's, unless it has another rank than the
// job's.
std::string GroupOf(int rank, const Timeout& timeout) {
  return timeout.group.empty() && timeout.group_rank == rank ? std::string(kDefaultGroup)
                                                             : timeout.group;
}

std::vector<Group> GroupsWithTimeouts(const Attempt& attempt) {
  std::map<std::string, Group> named;
  std::set<std::pair<std::string, int>> seats;
  std::set<std::string> ambiguous = {""};
  for (const auto& [rank, log] : attempt.ranks) {
    if (!log.timeout || log.timeout->sequence == 0) continue;
    const std::string name = GroupOf(rank, *log.timeout);
    named[name].sequence = std::min(named[name].sequence, log.timeout->sequence);
    if (!seats.emplace(name, log.timeout->group_rank).second) ambiguous.insert(name);
  }
  for (const auto& [rank, log] : attempt.ranks) {
    const std::string own =
        log.timeout && log.timeout->sequence != 0 ? GroupOf(rank, *log.timeout) : "";
    if (!own.empty()) {
      const uint64_t sequence = log.timeout->sequence;
      named[own].members.push_back({rank, sequence == named[own].sequence ? &*log.timeout : nullptr,
                                    sequence, sequence - 1});
    }
    for (const auto& [name, status] : log.groups) {
      if (name == own || !named.contains(name)) continue;
      named[name].members.push_back({rank, nullptr, status.enqueued, status.completed});
      if (!seats.emplace(name, status.group_rank).second) ambiguous.insert(name);
    }
  }
  std::vector<Group> groups;
  for (auto& [name, group] : named) {
    if (!ambiguous.contains(name)) groups.push_back(std::move(group));
  }
  return groups;
}

// Says it in the events that an agent would have sent.
void AddGroup(uint64_t id, const Group& group, proto::Batch& batch) {
  const int size = static_cast<int>(group.members.size());
  const auto waiting = absl::c_count_if(
      group.members, [](const Group::Member& each) { return each.timeout != nullptr; });
  const auto past = absl::c_count_if(group.members, [&](const Group::Member& each) {
    return each.finished >= group.sequence && each.finished < group.sequence + kMaxLead;
  });
  bool listed = false;
  for (const bool callers : {true, false}) {
    for (int seat = 0; seat < size; ++seat) {
      const Group::Member& member = group.members[seat];
      if ((member.timeout != nullptr) != callers) continue;
      proto::Join& join = *DeadJob::AddEvent(member.rank, batch).mutable_join();
      join.set_communicator(id);
      join.set_rank(seat);
      join.set_size(size);
      join.set_resumes_after(callers ? member.finished : member.made);
      join.set_verified(callers ? member.finished : 0);
      if (!std::exchange(listed, true)) {
        for (const Group::Member& each : group.members) join.add_members(each.rank);
      }
    }
    for (int seat = 0; callers && seat < size; ++seat) {
      const auto& [rank, timeout, made, finished] = group.members[seat];
      if (timeout == nullptr) continue;
      proto::Site site = timeout->site;
      if (site.line() > 0) site.set_id(std::hash<std::string>()(site.SerializeAsString()));
      if (site.line() > 0) *DeadJob::AddEvent(rank, batch).mutable_site() = site;
      proto::Call& call = *DeadJob::AddEvent(rank, batch).mutable_call();
      call.set_communicator(id);
      call.set_rank(seat);
      call.set_sequence(group.sequence);
      *call.mutable_signature() = timeout->signature;
      call.set_site(site.id());
      call.set_step(-1);
      proto::Wait& wait = *DeadJob::AddEvent(rank, batch).mutable_waits()->add_waits();
      wait.set_id(1);
      wait.set_state(waiting + past == size && past > waiting ? proto::Wait::OVERTAKEN
                                                              : proto::Wait::RUNNING);
      wait.set_site(site.id());
      wait.set_step(-1);
      proto::AwaitedCall& awaited = *wait.add_calls();
      awaited.set_communicator(id);
      awaited.set_rank(seat);
      awaited.set_operation(timeout->signature.operation());
      awaited.set_sequence(group.sequence);
    }
  }
}

// What the calls' numbers, operations and sizes show.
std::optional<Finding> Analyse(const Attempt& attempt) {
  proto::Batch batch;
  for (const auto& [rank, log] : attempt.ranks)
    DeadJob::AddRank(rank, attempt.ranks.rbegin()->first + 1, batch);
  uint64_t id = DeadJob::kWorld;
  for (const Group& group : GroupsWithTimeouts(attempt)) AddGroup(++id, group, batch);
  const proto::Report report = DeadJob().After(batch);
  if (!HasError(report)) return std::nullopt;
  const Finding& finding = report.findings(0);
  // A rank that timed out in a call which could not be placed is not the far end of anything.
  const auto waits_unseen = [&](int rank) {
    return attempt.ranks.at(rank).timeout &&
           absl::c_none_of(finding.waits(), [&](const proto::ShownWait& wait) {
             return absl::c_binary_search(wait.ranks(), rank);
           });
  };
  if (finding.kind() == Finding::STALL && absl::c_any_of(finding.culprits(), waits_unseen))
    return std::nullopt;
  return finding;
}

bool WasWaiting(const RankLog& log) {
  return log.timeout || (log.traceback && log.traceback->from_backend) ||
         absl::c_any_of(log.groups, [](const auto& entry) {
           return entry.second.enqueued > entry.second.completed;
         });
}

// Blames the ranks that show no wait, if they are few. Many such may have been ended before their
// own timeouts, or have their lines in another file.
Finding BlameSilence(const Attempt& attempt) {
  std::vector<int> known, unmentioned;
  size_t waiting = 0;
  for (int rank = 0; rank <= attempt.ranks.rbegin()->first; ++rank) {
    const auto log = attempt.ranks.find(rank);
    if (log != attempt.ranks.end() && WasWaiting(log->second)) {
      ++waiting;
    } else {
      (log == attempt.ranks.end() ? unmentioned : known).push_back(rank);
    }
  }
  const std::vector<int>& silent = known.empty() ? unmentioned : known;
  const bool few = 2 * silent.size() <= waiting || (known.size() == 1 && unmentioned.empty());
  Finding finding = NewFinding(Finding::STALL, Finding::ERROR);
  finding.set_settled(true);
  finding.set_basis(Finding::FAR_END);
  finding.mutable_more_silent()->Assign(silent.begin(), silent.end());
  if (few && !attempt.lines_left_out) *finding.mutable_culprits() = finding.more_silent();

  std::map<std::string, proto::ShownWait*> alike;
  for (const auto& [rank, log] : attempt.ranks) {
    if (!log.timeout) continue;
    proto::ShownCall call;
    call.set_sequence(log.timeout->sequence);
    *call.mutable_signature() = log.timeout->signature;
    *call.mutable_site() = log.timeout->site;
    call.mutable_site()->set_id(std::hash<std::string>()(call.site().SerializeAsString()));
    proto::ShownWait*& wait = alike[call.SerializeAsString()];
    if (wait == nullptr && finding.waits_size() < kMaxWaitsShown)
      *(wait = finding.add_waits())->mutable_call() = call;
    if (wait == nullptr) continue;
    wait->add_ranks(rank);
    wait->set_state(proto::Wait::RUNNING);
    if (wait->ranks_size() == 1) *wait->mutable_absent() = finding.culprits();
  }
  return finding;
}

}  // namespace

std::optional<Finding> ExplainTimeouts(const Attempt& attempt) {
  if (!attempt.has_timeout()) return std::nullopt;
  std::optional<Finding> finding = Analyse(attempt);
  if (!finding || finding->kind() == Finding::STUCK_COLLECTIVE) {
    Finding of_silence = BlameSilence(attempt);
    // Only a launcher's summary shows that there are no ranks beyond those which have written.
    const bool whole = of_silence.more_silent().empty() && of_silence.waits_size() == 1 &&
                       attempt.ranks.size() > 1 && !attempt.first_ranks.empty() &&
                       !attempt.lines_left_out;
    if (!finding || !whole) finding = std::move(of_silence);
  }
  finding->clear_culprit_locations();
  for (const auto& [rank, log] : attempt.ranks) {
    if (log.timeout) finding->set_seconds(std::max(finding->seconds(), log.timeout->seconds));
  }
  return finding;
}

}  // namespace rankwatch::logs
