#include "watchdog/wire/rank_runs.h"

#include <cstdint>
#include <vector>

namespace rankwatch {
namespace {

using Ranks = google::protobuf::RepeatedField<int32_t>;

constexpr int kMaxUnpacked = 1 << 21;

std::vector<Ranks*> ListsOf(proto::Report& report) {
  std::vector<Ranks*> lists;
  for (proto::Finding& finding : *report.mutable_findings()) {
    lists.insert(lists.end(), {finding.mutable_culprits(), finding.mutable_absent(),
                               finding.mutable_members(), finding.mutable_more_silent()});
    for (proto::Side& side : *finding.mutable_sides()) lists.push_back(side.mutable_ranks());
    for (proto::ShownExit& exit : *finding.mutable_exits()) lists.push_back(exit.mutable_ranks());
    for (proto::ShownWait& wait : *finding.mutable_waits()) {
      lists.insert(lists.end(),
                   {wait.mutable_ranks(), wait.mutable_absent(), wait.mutable_not_started()});
    }
  }
  return lists;
}

}  // namespace

void PackRanks(proto::Report& report) {
  for (Ranks* list : ListsOf(report)) {
    Ranks packed;
    for (int first = 0, last = 0; first < list->size(); first = ++last) {
      if (list->Get(first) < 0) continue;
      while (last + 1 < list->size() && list->Get(last + 1) == int64_t{1} + list->Get(last)) ++last;
      packed.Add(list->Get(first));
      if (last > first) packed.Add(-list->Get(last));
    }
    list->Swap(&packed);
  }
}

void UnpackRanks(proto::Report& report) {
  for (Ranks* list : ListsOf(report)) {
    Ranks ranks;
    for (const int32_t number : *list) {
      if (number >= 0) ranks.Add(number);
      while (number < 0 && !ranks.empty() && ranks.size() < kMaxUnpacked &&
             int64_t{*ranks.rbegin()} + number < 0 && *ranks.rbegin() < INT32_MAX) {
        ranks.Add(*ranks.rbegin() + 1);
      }
    }
    list->Swap(&ranks);
  }
}

}  // namespace rankwatch
