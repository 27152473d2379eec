#include "watchdog/postmortem/flight/roster.h"

#include <algorithm>
#include <functional>
#include <map>
#include <tuple>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "watchdog/postmortem/flight/file_ranks.h"

namespace rankwatch::flight {
namespace {

// Far more than the clocks of one job's machines differ by.
constexpr double kLongAgoNs = 3600e9;

absl::Status TwoJobs(const Dump& a, const Dump& b, std::string_view why) {
  return absl::InvalidArgumentError(absl::StrCat("these are dumps of two jobs: ", a.file, " and ",
                                                 b.file, " ", why,
                                                 ". Name the files of one job only"));
}

bool OnHost(const Dump& dump) {
  return !dump.groups.empty() && absl::c_all_of(dump.groups, std::mem_fn(&Group::on_host));
}

bool Equal(const Members& a, const Members& b) { return a == b || *a == *b; }

// As a pickle and its JSON are, or dumps that were taken one after the other.
bool OfOneProcess(const Dump& a, const Dump& b) {
  if (a.entries.empty() || b.entries.empty()) {
    return a.entries.size() == b.entries.size() && a.last_enqueued == b.last_enqueued;
  }
  const auto has = [](const Dump& dump, const Entry& entry) {
    return std::ranges::count(dump.entries, entry.time_ns, &Entry::time_ns) > 0;
  };
  return has(a, b.entries.back()) || has(b, a.entries.back());
}

auto Merit(const Dump& dump) {
  return std::tuple(!OnHost(dump), dump.entries.empty() ? 0 : dump.entries.back().time_ns,
                    std::ranges::count(dump.entries, Entry::kFinished, &Entry::state),
                    dump.sites.size());
}

bool EndsLongBefore(const Dump& dump, int64_t time_ns) {
  return !dump.entries.empty() && static_cast<double>(dump.entries.back().time_ns) + kLongAgoNs <
                                      static_cast<double>(time_ns);
}

std::string Prefix(const Dump& dump) {
  std::string name = dump.file.substr(dump.file.rfind('/') + 1);
  std::erase_if(name, absl::ascii_isdigit);
  return name.substr(0, name.find('.'));
}

bool Unrelated(const Dump& a, const Dump& b) {
  const auto before = [](const Dump& first, const Dump& second) {
    return !second.entries.empty() && EndsLongBefore(first, second.entries.front().time_ns);
  };
  return Prefix(a) != Prefix(b) || before(a, b) || before(b, a);
}

// Groups that are split from one may share a name, and then have no member in common.
absl::Status CompareGroups(Roster& roster) {
  struct Claims {
    absl::flat_hash_set<const void*> lists;
    absl::flat_hash_map<int, const Dump*> by_member;
    bool disputed = false;
  };
  std::map<std::string_view, Claims> groups;
  for (const Dump& dump : roster.dumps) {
    for (const auto& [name, members] : dump.members) {
      Claims& claims = groups[name];
      if (!claims.lists.insert(members.get()).second) continue;
      roster.world_size = std::max(roster.world_size, std::ranges::max(*members) + 1);
      const Dump* compared = &dump;
      for (const int member : *members) {
        const Dump* other = claims.by_member.try_emplace(member, &dump).first->second;
        if (name.empty() || std::exchange(compared, other) == other ||
            Equal(members, other->members.at(name)))
          continue;
        if (name == "0" || Unrelated(dump, *other)) {
          return TwoJobs(*other, dump,
                         absl::StrCat("list different members of group ", name.substr(0, 64)));
        }
        if (!std::exchange(claims.disputed, true)) roster.disputed.push_back(name);
      }
    }
  }
  return absl::OkStatus();
}

std::vector<int> Stale(const std::vector<Dump>& dumps) {
  std::vector<int64_t> starts;
  for (const Dump& dump : dumps) {
    if (!dump.entries.empty()) starts.push_back(dump.entries.front().time_ns);
  }
  absl::c_sort(starts);
  std::vector<int> stale;
  for (const Dump& dump : dumps) {
    if (!starts.empty() && EndsLongBefore(dump, starts[starts.size() / 2]))
      stale.push_back(dump.rank);
  }
  return stale;
}

}  // namespace

absl::StatusOr<Roster> Roster::Of(std::vector<Dump> dumps) {
  if (absl::Status status = SetRanks(dumps); !status.ok()) return status;
  std::ranges::stable_sort(dumps, {}, &Dump::rank);
  Roster roster = {.world_size = dumps.back().rank + 1};
  for (Dump& dump : dumps) {
    if (roster.dumps.empty() || roster.dumps.back().rank != dump.rank) {
      roster.dumps.push_back(std::move(dump));
      continue;
    }
    // PyTorch keeps a recorder for each backend.
    Dump& kept = roster.dumps.back();
    const bool both_backends = OnHost(kept) != OnHost(dump) && !kept.entries.empty() &&
                               !dump.entries.empty() &&
                               !EndsLongBefore(kept, dump.entries.front().time_ns) &&
                               !EndsLongBefore(dump, kept.entries.front().time_ns);
    if (!both_backends && !OfOneProcess(kept, dump)) {
      return TwoJobs(kept, dump,
                     absl::StrCat("are both of rank ", dump.rank, " and have no call in common"));
    }
    roster.left_out_gloo |= both_backends;
    if (Merit(dump) > Merit(kept)) kept = std::move(dump);
  }
  if (absl::Status status = CompareGroups(roster); !status.ok()) return status;
  roster.stale = Stale(roster.dumps);
  auto dump = roster.dumps.begin();
  for (int rank = 0; rank < roster.world_size; ++rank) {
    if (dump != roster.dumps.end() && dump->rank == rank) {
      ++dump;
    } else {
      roster.missing.push_back(rank);
    }
  }
  return roster;
}

}  // namespace rankwatch::flight
