#ifndef WATCHDOG_ANALYSIS_RANKS_STACK_COLLECTOR_H_
#define WATCHDOG_ANALYSIS_RANKS_STACK_COLLECTOR_H_

#include <cstdint>
#include <map>
#include <set>
#include <utility>

#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/ranks/processes.h"

namespace rankwatch {

// Asks for processes' stacks, and keeps the latest of each. A request's number is the time at which
// it was made, so that an answer says how fresh it is, in a trace too.
class StackCollector {
 public:
  static constexpr size_t kMaxAskedAtOnce = 64;

  // Asks each process that has not answered since `not_before`. Returns whether the answers are in,
  // or have been waited for long enough. Process zero stands for ranks that have joined nothing.
  bool Collect(const std::set<uint64_t>& processes, absl::Time not_before, absl::Time now);

  // Returns null if there are none as fresh.
  const proto::Stacks* Find(uint64_t process, absl::Time not_before) const;

  // Lists the processes' threads, with equal stacks merged and without the inert ones.
  void Show(const std::set<uint64_t>& processes, absl::Time not_before, const Processes& identities,
            proto::Finding& finding) const;

  // Lists what came with the stacks about the processes' machines and settings.
  void ShowFailedChecks(const std::set<uint64_t>& processes, absl::Time not_before,
                        const Processes& identities, proto::Finding& finding) const;

  void Add(uint64_t process, const proto::Stacks& stacks);
  void Forget(uint64_t process) { entries_.erase(process); }
  std::map<uint64_t, uint64_t> TakeRequests() { return std::exchange(requests_, {}); }

 private:
  struct Entry {
    absl::Time asked = absl::InfinitePast();
    absl::Time unanswered_since = absl::InfiniteFuture();
    std::optional<proto::Stacks> stacks;
  };

  std::map<uint64_t, Entry> entries_;
  std::map<uint64_t, uint64_t> requests_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_RANKS_STACK_COLLECTOR_H_
