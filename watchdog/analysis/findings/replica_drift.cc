// REPLICA_DRIFT: weights that should be copies differ between ranks.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"
#include "watchdog/analysis/findings/drift_causes.h"
#include "watchdog/analysis/model/per_model.h"

namespace rankwatch {
namespace {

using proto::Finding;

// Local SGD parts its replicas on purpose, and only a later average tells it from a fault.
constexpr int64_t kUpdatesBeforeAverage = 1000;
constexpr size_t kMaxDrifts = 4, kMaxPieces = 1 << 15;
constexpr int kMaxDriftingParameters = 32;

// Without the ranks that have no digest of the piece.
Votes KnownDigests(Votes votes) {
  votes.erase(0);
  return votes;
}

class ReplicaDrift final : public Detector {
 public:
  using Detector::Detector;

  void Notice(const proto::Event& event, const EventStamp& stamp) override {
    if (!event.has_replica()) return;
    for (const Comparison& comparison : job_.replicas.latest()) {
      Model& model = models_.Get(comparison.communicator, comparison.model);
      model.causes.AddEarlierEvents(comparison);
      CompareWeights(comparison, model, stamp);
      model.causes.AddOptimizer(comparison);
    }
  }

  bool Tick(const WaitGraph&, absl::Time) override {
    models_.ForgetIf([&](uint64_t communicator) { return AllHaveLeft(communicator); },
                     [&](Model& model) { Publish(model); });
    return false;
  }

  void AppendFindings(std::vector<Finding>& findings) const override {
    findings.insert(findings.end(), findings_.begin(), findings_.end());
  }

  void AddToReport(proto::Report& report) const override {
    report.set_replicas_agree(ever_agreed_ && !ever_differed_);
  }

 private:
  struct Piece {
    int64_t agreed = 0;  // The last comparison at which it did, and its step.
    int64_t agreed_step = 0;
    bool apart = false;
  };
  struct Model {
    std::map<ReplicaColumn, Piece> pieces;
    DriftCauses causes;
    std::optional<Finding> held;  // Until an average is overdue.
    int64_t held_since = 0;
    bool is_averaged = false;
    std::optional<size_t> published;  // In `findings_`.
    bool parted = false;
  };

  void CompareWeights(const Comparison& comparison, Model& model, const EventStamp& stamp) {
    std::vector<ReplicaColumn> differing;
    bool rejoined = false;
    for (const auto& [column, votes] : comparison.columns) {
      if (column.kind != proto::ReplicaPart::WEIGHTS ||
          (model.pieces.size() == kMaxPieces && !model.pieces.contains(column))) {
        continue;
      }
      Piece& piece = model.pieces[column];
      const auto& [digest, ranks] = *votes.begin();
      if (votes.size() - (digest == 0) > 1) {
        differing.push_back(column);
        piece.apart = ever_differed_ = true;
      } else if (digest != 0 && ranks.size() == comparison.ranks &&
                 (comparison.complete || !piece.apart)) {
        rejoined |= piece.apart;
        piece = {comparison.number, comparison.step};
        ever_agreed_ = true;
      }
    }
    if (differing.empty()) {
      if (rejoined && model.parted) Rejoin(model);
      return;
    }
    if (!std::exchange(model.parted, true)) NoteParting(comparison, differing, model, stamp);
    if (model.held) Name(differing, *model.held->mutable_drift());
    if (comparison.number - model.held_since >= kUpdatesBeforeAverage) Publish(model);
    if (model.published) Name(differing, *findings_[*model.published].mutable_drift());
  }

  void NoteParting(const Comparison& comparison, const std::vector<ReplicaColumn>& differing,
                   Model& model, const EventStamp& stamp) {
    if (model.published) {
      Finding& finding = findings_[*model.published];
      finding.set_resolved(false);
      finding.set_occurrences(finding.occurrences() + 1);
      return;
    }
    if (model.is_averaged) return;
    Finding finding = Describe(comparison, differing, model, stamp);
    const proto::ReplicaPart::Kind evidence = finding.drift().evidence();
    const bool may_be_meant =
        evidence == proto::ReplicaPart::UNSYNCED || evidence == proto::ReplicaPart::COMM_HOOK;
    model.held = std::move(finding);
    model.held_since = comparison.number;
    if (!may_be_meant) Publish(model);
  }

  void Rejoin(Model& model) {
    model.parted = false;
    model.is_averaged |= model.held.has_value();
    model.held.reset();
    if (!model.published) return;
    Finding& finding = findings_[*model.published];
    finding.set_resolved(true);
    counters_.revision += finding.occurrences() == 1;
  }

  void Publish(Model& model) {
    if (model.held && findings_.size() < kMaxDrifts) {
      model.published = findings_.size();
      findings_.push_back(*std::move(model.held));
      ++counters_.revision;
    }
    model.held.reset();
  }

  Finding Describe(const Comparison& comparison, const std::vector<ReplicaColumn>& differing,
                   const Model& model, const EventStamp& stamp) const {
    Finding finding = NewFinding(Finding::REPLICA_DRIFT, Finding::WARNING);
    stamp.SetAsProof(finding);
    finding.set_settled(true);
    finding.set_occurrences(1);
    if (comparison.step >= 0) finding.set_step(comparison.step);
    const Piece& latest =
        model.pieces.at(*std::ranges::max_element(differing, {}, [&](const ReplicaColumn& column) {
          return model.pieces.at(column).agreed;
        }));
    proto::Drift& drift = *finding.mutable_drift();
    if (latest.agreed != 0 && latest.agreed_step >= 0) drift.set_agreed_step(latest.agreed_step);
    drift.set_from_the_start(comparison.number == 1 && !job_.summarised);
    model.causes.Explain(comparison, latest.agreed, job_, finding);
    BlameMinority(comparison, differing, finding);
    return finding;
  }

  // The ranks that left the majority in some piece, or all of them if a piece has no majority.
  void BlameMinority(const Comparison& comparison, const std::vector<ReplicaColumn>& differing,
                     Finding& finding) const {
    const Communicator& communicator = *job_.find(comparison.communicator);
    std::set<Participant> culprits;
    finding.set_basis(Finding::MAJORITY);
    for (const ReplicaColumn& column : differing) {
      const Votes votes = KnownDigests(comparison.columns.at(column));
      const auto voters = [](const auto& vote) { return vote.second.size(); };
      const size_t most = voters(*std::ranges::max_element(votes, {}, voters));
      const bool tied = std::ranges::count(votes, most, voters) > 1;
      if (tied) finding.set_basis(Finding::ALL_INVOLVED);
      for (const auto& [digest, ranks] : votes) {
        if (!tied && ranks.size() == most) continue;
        for (const int rank : ranks) {
          if (communicator.who(rank)) culprits.insert(*communicator.who(rank));
        }
      }
    }
    Blame(culprits, job_.processes, finding);
  }

  void Name(const std::vector<ReplicaColumn>& differing, proto::Drift& drift) const {
    for (const ReplicaColumn& column : differing) {
      if (drift.parameters_size() == kMaxDriftingParameters) return;
      const Keys& names = job_.definitions.keys(column.names);
      if (column.index < std::ssize(names) &&
          !absl::c_linear_search(drift.parameters(), names[column.index])) {
        drift.add_parameters(names[column.index]);
      }
    }
  }

  bool AllHaveLeft(uint64_t id) const {
    const Communicator* communicator = job_.find(id);
    for (int rank = 0; communicator != nullptr && rank < communicator->size(); ++rank) {
      if (!communicator->left(rank)) return false;
    }
    return true;
  }

  PerModel<Model> models_;
  std::vector<Finding> findings_;
  bool ever_agreed_ = false, ever_differed_ = false;
};

const Registration<ReplicaDrift> kReplicaDrift("replica_drift");

}  // namespace
}  // namespace rankwatch
