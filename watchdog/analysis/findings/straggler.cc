// STRAGGLER, and where each rank's steps spend their time. It goes by the medians of recent steps,
// so that one slow step, such as a checkpoint, makes no straggler.

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr size_t kRecentSteps = 16;
constexpr int kMaxTimesShown = 64;

// A straggler costs its peers at least this much of each step.
constexpr double kMinExcessMs = 20, kMinShare = 0.25;

template <typename Range, typename Field>
double Median(const Range& range, Field field) {
  std::vector<double> values;
  values.reserve(range.size());
  for (const auto& each : range) values.push_back(std::invoke(field, each));
  const auto middle = values.begin() + (values.size() - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

class Straggler final : public Detector {
 public:
  using Detector::Detector;

  void Notice(const proto::Event& event, const EventStamp& stamp) override {
    const proto::Mark& mark = event.mark();
    if (!event.has_mark() ||
        (mark.kind() != proto::Mark::STEP && mark.kind() != proto::Mark::GPU_STEP))
      return;
    if (const auto who = job_.RankOfThread(stamp.process, mark.thread())) Add(*who, mark);
  }

  bool Tick(const WaitGraph&, absl::Time now) override {
    CompareRanks(now);
    return false;
  }

  // Adds each rank's mean times.
  void AddToReport(proto::Report& report) const override;

 private:
  struct Split {
    double loading_ms = 0, compute_ms = 0, waiting_ms = 0;
    double gpu_ms = 0;  // A part of `compute_ms`.
    double busy_ms() const { return loading_ms + compute_ms; }
  };
  struct Steps {
    std::deque<Split> recent;
    Split total;
    uint64_t count = 0;
    bool on_gpu = false;
  };

  // Once a rank's GPU has timed a step, its host's times are ignored.
  void Add(Participant who, const proto::Mark& mark);
  void CompareRanks(absl::Time now);
  proto::TimeSplit Show(Participant who, const Split& split) const;

  std::map<Participant, Steps> steps_;
  bool fresh_ = false;  // A step has come since the last tick.
};

void Straggler::Add(Participant who, const proto::Mark& mark) {
  const Split split = {mark.loading_ns() / 1e6, mark.compute_ns() / 1e6, mark.waiting_ns() / 1e6,
                       mark.gpu_ns() / 1e6};
  if (split.busy_ms() == 0) return;
  Steps& steps = steps_[who];
  const bool on_gpu = mark.kind() == proto::Mark::GPU_STEP;
  if (steps.on_gpu && !on_gpu) return;
  if (steps.on_gpu != on_gpu) steps = {.on_gpu = true};
  steps.recent.push_back(split);
  if (steps.recent.size() > kRecentSteps) steps.recent.pop_front();
  steps.total.loading_ms += split.loading_ms;
  steps.total.compute_ms += split.compute_ms;
  steps.total.waiting_ms += split.waiting_ms;
  steps.total.gpu_ms += split.gpu_ms;
  ++steps.count;
  fresh_ = true;
}

void Straggler::CompareRanks(absl::Time now) {
  if (!std::exchange(fresh_, false)) return;
  // Ranks of different worlds do not wait for each other, and different clocks do not compare.
  std::map<std::pair<uint64_t, bool>, std::vector<std::pair<Participant, Split>>> worlds;
  for (const auto& [who, steps] : steps_) {
    const Life& life = job_.life(who.process);
    if (steps.recent.size() < kRecentSteps || !life.live() || life.closed) continue;
    // It is sampled, so only its mean says anything of a short step.
    double gpu_ms = 0;
    for (const Split& split : steps.recent) gpu_ms += split.gpu_ms / kRecentSteps;
    worlds[{job_.processes.WorldOf(who), steps.on_gpu}].push_back(
        {who,
         {Median(steps.recent, &Split::loading_ms), Median(steps.recent, &Split::compute_ms),
          Median(steps.recent, &Split::waiting_ms), gpu_ms}});
  }
  std::erase_if(worlds, [](const auto& world) { return world.second.size() < 2; });
  if (worlds.empty()) return;

  // The limit is lower for a straggler that is known, so that one near it is not reported again and
  // again.
  const double strictness = episodes_.open() ? 0.5 : 1;
  for (auto& [world, ranks] : worlds) {
    std::ranges::sort(ranks, {}, [](const auto& entry) { return entry.second.busy_ms(); });
    const auto& [peer, typical] = ranks[(ranks.size() - 1) / 2];
    const double limit_ms =
        strictness * std::max(kMinExcessMs, kMinShare * (typical.busy_ms() + typical.waiting_ms));
    Finding finding = NewFinding(Finding::STRAGGLER, Finding::WARNING);
    std::set<Participant> culprits;
    for (auto slow = ranks.rbegin(); slow->second.busy_ms() - typical.busy_ms() >= limit_ms;
         ++slow) {
      if (typical.waiting_ms - slow->second.waiting_ms < limit_ms) continue;
      culprits.insert(slow->first);
      if (finding.times_size() < kMaxTimesShown)
        *finding.add_times() = Show(slow->first, slow->second);
    }
    if (culprits.empty()) continue;
    *finding.add_times() = Show(peer, typical);
    finding.set_basis(Finding::MAJORITY);
    finding.set_settled(true);
    finding.set_retry_can_help(true);
    Blame(culprits, job_.processes, finding);
    return episodes_.Stand(std::move(finding), now);
  }
  episodes_.End(/*resolved=*/true);
}

proto::TimeSplit Straggler::Show(Participant who, const Split& split) const {
  proto::TimeSplit shown;
  shown.set_rank(job_.processes.GlobalRank(who));
  shown.set_loading_ms(split.loading_ms);
  shown.set_compute_ms(split.compute_ms);
  shown.set_waiting_ms(split.waiting_ms);
  if (steps_.at(who).on_gpu) shown.set_gpu_ms(std::min(split.gpu_ms, split.compute_ms));
  return shown;
}

void Straggler::AddToReport(proto::Report& report) const {
  auto& times = *report.mutable_times();
  for (const auto& [who, steps] : steps_) {
    const double count = steps.count;
    *times.Add() = Show(who, {steps.total.loading_ms / count, steps.total.compute_ms / count,
                              steps.total.waiting_ms / count, steps.total.gpu_ms / count});
  }
  if (times.size() > kMaxTimesShown) {
    std::ranges::sort(times, {}, &proto::TimeSplit::waiting_ms);
    times.DeleteSubrange(kMaxTimesShown / 2, times.size() - kMaxTimesShown);
  }
  std::ranges::stable_sort(times, {}, &proto::TimeSplit::rank);
}

const Registration<Straggler> kStraggler("straggler");

}  // namespace
}  // namespace rankwatch
