// LOST_CONTACT: the agent of some ranks has gone silent.

#include <algorithm>
#include <utility>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/hang_detector.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr int kMaxSilentLocated = 64;

class LostContact final : public HangDetector {
 public:
  using HangDetector::HangDetector;

  bool Tick(const WaitGraph&, absl::Time now) override {
    Finding finding = NewFinding(Finding::LOST_CONTACT, Finding::WARNING);
    absl::Duration longest;
    for (const auto& [process, life] : job_.lives) {
      if (life.contact != proto::Contact::LOST || life.exit || life.closed) continue;
      for (const Participant who : job_.processes.RanksOf(process)) {
        *finding.add_silent() = job_.processes.Locate(who);
        finding.set_witness(process);
        longest = std::max(longest, now - life.lost_at);
      }
    }
    if (finding.silent().empty()) {
      episodes_.End(/*resolved=*/true);
      return false;
    }
    auto& silent = *finding.mutable_silent();
    std::ranges::sort(silent, {}, &proto::RankLocation::rank);
    for (int i = kMaxSilentLocated; i < silent.size(); ++i)
      finding.add_more_silent(silent[i].rank());
    silent.DeleteSubrange(silent.size() - finding.more_silent_size(), finding.more_silent_size());
    Complete(finding, {}, now, longest, now);
    episodes_.Stand(std::move(finding), now);
    return true;
  }
};

const Registration<LostContact> kLostContact("lost_contact");

}  // namespace
}  // namespace rankwatch
