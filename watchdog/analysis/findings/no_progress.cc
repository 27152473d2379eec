// NO_PROGRESS: nobody waits for a peer, and yet nothing happens.

#include <algorithm>
#include <cstdint>
#include <set>
#include <string_view>
#include <utility>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/hang_detector.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr int kStallsPerNoProgress = 4;

class NoProgress final : public HangDetector {
 public:
  using HangDetector::HangDetector;

  bool Tick(const WaitGraph&, absl::Time now) override {
    if (!job_.policy.post_mortem && !Check(now)) episodes_.End(/*resolved=*/true);
    return false;
  }

  // A long wait is the same hang, better explained.
  void Yield(std::string_view to) override {
    if (to != "rank_exited") episodes_.End(/*resolved=*/to != "long_waits");
  }

 private:
  bool Check(absl::Time now) {
    // Once a job has had ranks, a process that has left its communicators works on alone.
    std::set<uint64_t> processes;
    absl::Time last = absl::InfinitePast();
    for (const auto& [process, life] : job_.lives) {
      if (!life.last_progress || life.closed) continue;
      last = std::max({last, *life.last_progress, life.gone() ? life.ended_at : last});
      if (life.live() && (job_.InACommunicator(process) || job_.processes.ranks_seen() == 0)) {
        processes.insert(process);
      }
    }
    if (processes.empty() || now - last < kStallsPerNoProgress * job_.policy.stall_after + job_.lag)
      return false;
    Finding finding = NewFinding(Finding::NO_PROGRESS, Finding::WARNING);
    Complete(finding, processes, episodes_.began(now), now - last, now);
    episodes_.Stand(std::move(finding), now);
    return true;
  }
};

const Registration<NoProgress> kNoProgress("no_progress");

}  // namespace
}  // namespace rankwatch
