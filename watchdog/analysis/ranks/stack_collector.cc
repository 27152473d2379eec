#include "watchdog/analysis/ranks/stack_collector.h"

#include <string>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace rankwatch {
namespace {

constexpr absl::Duration kAnswerTime = absl::Seconds(15);
constexpr int kMaxStacksShown = 16;
constexpr int kMaxProblemsShown = 4;
constexpr int kMaxChecksShown = 8;

// Native frames under a Python one, and those of the C library, differ from moment to moment, and
// say less.
std::string MergeKey(const proto::ThreadStack& thread) {
  std::string key = absl::StrCat(thread.in_child(), thread.activity(), thread.waits_for().name());
  for (const proto::Site& frame : thread.python().empty() ? thread.native() : thread.python()) {
    if (absl::StrContains(frame.object(), "/libc.so")) continue;
    absl::StrAppend(&key, "\n", frame.file(), frame.object(), ":", frame.line(), frame.function());
  }
  return key;
}

void AddRanks(uint64_t process, const Processes& identities,
              google::protobuf::RepeatedField<int32_t>& shown) {
  std::vector<Participant> ranks = identities.RanksOf(process);
  if (ranks.empty() && identities.Launched(process)) ranks.push_back({process});
  for (const Participant who : ranks) {
    const int rank = identities.GlobalRank(who);
    if (!absl::c_linear_search(shown, rank)) shown.Add(rank);
  }
  absl::c_sort(shown);
}

}  // namespace

bool StackCollector::Collect(const std::set<uint64_t>& processes, absl::Time not_before,
                             absl::Time now) {
  bool complete = true;
  for (const uint64_t process : processes) {
    if (Find(process, not_before) != nullptr) continue;
    Entry& entry = entries_[process];
    if (entry.asked < not_before) {
      if (entry.unanswered_since == absl::InfiniteFuture()) entry.unanswered_since = now;
      entry.asked = now;
      requests_[process] = absl::ToUnixNanos(now);
    }
    complete &= now - std::min(entry.asked, entry.unanswered_since) >= kAnswerTime;
  }
  return complete;
}

const proto::Stacks* StackCollector::Find(uint64_t process, absl::Time not_before) const {
  const auto entry = entries_.find(process);
  if (entry == entries_.end() || !entry->second.stacks) return nullptr;
  const proto::Stacks& stacks = *entry->second.stacks;
  return absl::FromUnixNanos(stacks.request()) >= not_before ? &stacks : nullptr;
}

void StackCollector::Add(uint64_t process, const proto::Stacks& stacks) {
  entries_[process].unanswered_since = absl::InfiniteFuture();
  std::optional<proto::Stacks>& kept = entries_[process].stacks;
  // Every agent answers for process zero.
  if (process == 0 && kept && kept->request() == stacks.request()) return kept->MergeFrom(stacks);
  kept = stacks;
}

void StackCollector::Show(const std::set<uint64_t>& processes, absl::Time not_before,
                          const Processes& identities, proto::Finding& finding) const {
  std::map<std::string, proto::ShownStack*> alike;
  std::set<std::string> problems;
  for (const uint64_t process : processes) {
    const proto::Stacks* stacks = Find(process, not_before);
    if (stacks == nullptr) continue;
    if (!stacks->problem().empty() && problems.size() < kMaxProblemsShown) {
      problems.insert(stacks->problem());
    }
    for (const proto::ThreadStack& thread : stacks->threads()) {
      if (thread.inert() && thread.tid() != thread.pid()) continue;
      proto::ShownStack*& shown = alike[MergeKey(thread)];
      if (shown == nullptr) {
        if (finding.stacks_size() == kMaxStacksShown) continue;
        shown = finding.add_stacks();
        *shown->mutable_thread() = thread;
      }
      shown->set_threads(shown->threads() + 1);
      // Which thread of a process with several ranks is which rank's is not known.
      AddRanks(process, identities, *shown->mutable_ranks());
    }
  }
  finding.mutable_stack_problems()->Assign(problems.begin(), problems.end());
}

void StackCollector::ShowFailedChecks(const std::set<uint64_t>& processes, absl::Time not_before,
                                      const Processes& identities, proto::Finding& finding) const {
  std::map<std::string, proto::FailedCheck*> alike;
  for (const uint64_t process : processes) {
    const proto::Stacks* stacks = Find(process, not_before);
    if (stacks == nullptr) continue;
    for (const proto::Check& check : stacks->failed_checks()) {
      proto::FailedCheck*& shown = alike[check.summary()];
      if (shown == nullptr) {
        if (finding.failed_checks_size() == kMaxChecksShown) continue;
        shown = finding.add_failed_checks();
        *shown->mutable_check() = check;
      }
      AddRanks(process, identities, *shown->mutable_ranks());
    }
  }
}

}  // namespace rankwatch
