#include "watchdog/analysis/findings/drift_causes.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

namespace rankwatch {
namespace {

using Part = proto::ReplicaPart;

// The most telling first.
constexpr Part::Kind kDriftEvidence[] = {
    Part::LOADED,          Part::BYPASSED,        Part::UNSYNCED,
    Part::UNAVERAGED,      Part::PREVIOUS_UPDATE, Part::SETTINGS,
    Part::OPTIMIZER_STATE, Part::LATE_PARAMETER,  Part::COMM_HOOK};

// The replicas may go on agreeing for this many updates after a cause, as when a warm-up starts
// with a learning rate of zero. What has gone on for longer without harm is not the cause.
constexpr int64_t kUpdatesToTakeEffect = 16;
constexpr int kSettingValuesShown = 4;

bool IsOfOptimizer(Part::Kind kind) {
  return kind == Part::SETTINGS || kind == Part::OPTIMIZER_STATE;
}

}  // namespace

void DriftCauses::AddEarlierEvents(const Comparison& comparison) {
  for (const auto& [column, votes] : comparison.columns) {
    if (IsOfOptimizer(column.kind) || std::ranges::count(kDriftEvidence, column.kind) == 0)
      continue;
    if (column.kind != Part::PREVIOUS_UPDATE || votes.size() > 1) Add(comparison, column, votes);
  }
}

void DriftCauses::AddOptimizer(const Comparison& comparison) {
  for (const auto& [column, votes] : comparison.columns) {
    if (IsOfOptimizer(column.kind) && votes.size() > 1) Add(comparison, column, votes);
  }
}

void DriftCauses::Add(const Comparison& comparison, const ReplicaColumn& column,
                      const Votes& votes) {
  Sighting& sighting = sightings_[column.kind];
  // A model with two optimizers has two comparisons a step.
  const bool goes_on = sighting.last != 0 && comparison.number - sighting.last <= 2 &&
                       column.kind != Part::LOADED && column.kind != Part::LATE_PARAMETER;
  if (!goes_on) {
    size_t voters = 0;
    for (const auto& [value, ranks] : votes) voters += ranks.size();
    sighting = {.first = comparison.number,
                .step = comparison.step,
                .update_site = comparison.site,
                .on_every_rank = voters == comparison.ranks,
                .column = column,
                .votes = votes};
  }
  sighting.last = comparison.number;
}

void DriftCauses::Explain(const Comparison& now, int64_t agreed, const JobModel& job,
                          proto::Finding& finding) const {
  const auto* kind = std::ranges::find_if(kDriftEvidence, [&](Part::Kind each) {
    const auto found = sightings_.find(each);
    if (found == sightings_.end() || found->second.last < agreed) return false;
    const Sighting& sighting = found->second;
    if (each == Part::LATE_PARAMETER) return sighting.last == now.number;
    // Every rank loads weights when a job resumes. Other files would have shown at once.
    if (each == Part::LOADED && sighting.on_every_rank) return sighting.last == now.number;
    return each == Part::COMM_HOOK || each == Part::SETTINGS ||
           sighting.first >= agreed - kUpdatesToTakeEffect;
  });
  if (kind == std::end(kDriftEvidence)) return;

  const Sighting& sighting = sightings_.at(*kind);
  const Communicator& communicator = *job.find(now.communicator);
  const auto add_ranks = [&](const std::vector<int>& ranks, auto& to) {
    for (const int rank : ranks) to.Add(communicator.GlobalRank(rank));
    std::ranges::sort(to);
  };
  proto::Drift& drift = *finding.mutable_drift();
  drift.set_evidence(*kind);
  drift.set_step(sighting.step);
  uint64_t site = *kind == Part::LATE_PARAMETER ? 0 : sighting.update_site;
  for (const auto& [value, ranks] : sighting.votes) {
    if (*kind == Part::SETTINGS && drift.values_size() < kSettingValuesShown) {
      proto::SettingValue& shown = *drift.add_values();
      shown.set_value(std::bit_cast<double>(value));
      add_ranks(ranks, *shown.mutable_ranks());
    } else if (*kind == Part::PREVIOUS_UPDATE) {
      if (value != sighting.votes.rbegin()->first) add_ranks(ranks, *drift.mutable_ranks());
    } else if (!IsOfOptimizer(*kind)) {
      add_ranks(ranks, *drift.mutable_ranks());
      if (value != 0) site = value;
    }
  }
  const Keys& names = job.definitions.keys(sighting.column.names);
  if (sighting.column.index < std::ssize(names)) drift.set_name(names[sighting.column.index]);
  finding.mutable_site()->set_id(site);
}

}  // namespace rankwatch
