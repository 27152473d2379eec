// NON_FINITE: a rank put NaN or infinity into a sum.

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"
#include "watchdog/analysis/findings/first_occurrence.h"

namespace rankwatch {
namespace {

class NonFinite final : public Detector {
 public:
  using Detector::Detector;

  void Notice(const proto::Event& event, const EventStamp& stamp) override {
    if (!event.has_non_finite()) return;
    const proto::NonFinite& value = event.non_finite();
    // The C++ API and the wrapper under it may both have seen the value.
    const std::pair seen(value.step(), value.key());
    const auto [last, fresh] = last_.try_emplace(stamp.process, seen);
    if (!fresh && std::exchange(last->second, seen) == seen && value.step() >= 0) return;
    // With no sequence number, only the order of events tells a rank's own NaN from one that it
    // got.
    const uint64_t order = value.sequence() != 0 ? value.sequence() : stamp.ordinal;
    first_.Add({.stamp = stamp,
                .place = {value.step(), order},
                .subject = std::string(job_.definitions.key(value.key())),
                .site = value.site(),
                .ranks = {{stamp.process, value.local_rank()}}});
  }

  bool Tick(const WaitGraph&, absl::Time now) override {
    first_.Tick(now);
    return false;
  }

  void AppendFindings(std::vector<proto::Finding>& findings) const override {
    first_.AppendFinding(findings);
  }

 private:
  FirstOccurrence first_{proto::Finding::NON_FINITE, job_, counters_};
  std::map<uint64_t, std::pair<int64_t, uint64_t>> last_;  // The step and key, by process.
};

const Registration<NonFinite> kNonFinite("non_finite");

}  // namespace
}  // namespace rankwatch
