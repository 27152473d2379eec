// REPAIRED: under --repair, a rank added zeros for keys or gradients that it lacked.

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"
#include "watchdog/analysis/findings/first_occurrence.h"
#include "watchdog/analysis/ranks/ends.h"
#include "watchdog/wire/notes.h"

namespace rankwatch {
namespace {

class Repaired final : public Detector {
 public:
  using Detector::Detector;

  void Notice(const proto::Event& event, const EventStamp& stamp) override {
    repairs_ |= event.started().repairs();
    const proto::Note& note = event.note();
    if (!IsOfRepair(note) || !job_.processes.Knows({stamp.process})) return;
    Repairs& repairs = note.kind() == proto::Note::ZEROS_FOR_KEYS ? of_keys_ : of_gradients_;
    if (!repairs.step || note.step() < *repairs.step) {
      repairs.step = note.step();
      repairs.evidence.Clear();
    }
    if (note.step() == *repairs.step) KeepEvidence(note, stamp.process, repairs.evidence);
    repairs.first.Add({.stamp = stamp,
                       .place = {note.step(), 0},
                       .site = note.site(),
                       .ranks = {{stamp.process}}});
  }

  bool Tick(const WaitGraph&, absl::Time now) override {
    of_keys_.first.Tick(now);
    of_gradients_.first.Tick(now);
    return false;
  }

  void AppendFindings(std::vector<proto::Finding>& findings) const override {
    for (const Repairs* repairs : {&of_keys_, &of_gradients_}) {
      if (!repairs->step) continue;
      repairs->first.AppendFinding(findings);
      findings.back().MergeFrom(repairs->evidence);
    }
  }

  void AddToReport(proto::Report& report) const override { report.set_repairs(repairs_); }

 private:
  static constexpr int kMaxNames = 16, kMaxNotes = 24;

  struct Repairs {
    FirstOccurrence first;
    std::optional<int64_t> step;
    proto::Finding evidence;
  };

  // The rank's notes are copied now, since those of later steps will push them out.
  void KeepEvidence(const proto::Note& note, uint64_t process, proto::Finding& evidence) const {
    auto& names = note.kind() == proto::Note::ZEROS_FOR_KEYS
                      ? *evidence.mutable_missing_keys()
                      : *evidence.mutable_unused_parameters();
    if (names.empty()) evidence.set_more_names(note.more_names());
    for (const std::string& name : note.names()) {
      if (names.size() < kMaxNames && !absl::c_linear_search(names, name)) *names.Add() = name;
    }
    const int rank = job_.processes.GlobalRank({process});
    const auto of_rank = [&](const proto::RankNote& each) { return each.rank() == rank; };
    if (evidence.notes_size() < kMaxNotes && absl::c_none_of(evidence.notes(), of_rank)) {
      ShowLastNotes({{process}}, job_, evidence);
    }
  }

  Repairs of_keys_ = {{proto::Finding::REPAIRED, job_, counters_}};
  Repairs of_gradients_ = {{proto::Finding::REPAIRED, job_, counters_}};
  bool repairs_ = false;
};

const Registration<Repaired> kRepaired("repaired");

}  // namespace
}  // namespace rankwatch
