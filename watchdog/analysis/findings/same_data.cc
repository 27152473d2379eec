// SAME_DATA: an input that varies from step to step is equal on all data-parallel ranks.

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/time/time.h"
#include "watchdog/analysis/findings/detector.h"
#include "watchdog/analysis/model/per_model.h"

namespace rankwatch {
namespace {

// An input with few possible values, such as two labels, is often equal by chance. One that has
// taken this many while it was equal is not.
constexpr size_t kSharedValues = 8;
// If no input has ever differed, as many changes among fewer values will do: the data set is small.
constexpr size_t kFewestSharedValues = 3;
constexpr size_t kMaxInputs = 16;  // Of one model.

class SameData final : public Detector {
 public:
  using Detector::Detector;

  void Notice(const proto::Event& event, const EventStamp& stamp) override {
    if (!event.has_replica() || finding_) return;
    for (const Comparison& comparison : job_.replicas.latest()) {
      Inputs& inputs = models_.Get(comparison.communicator, comparison.model);
      if (!finding_ && comparison.complete && Follow(comparison, inputs)) {
        Report(comparison, inputs, stamp);
      }
    }
  }

  bool Tick(const WaitGraph&, absl::Time) override {
    models_.ForgetIf([&](uint64_t id) { return job_.find(id) == nullptr; }, [](Inputs&) {});
    return false;
  }

  void AppendFindings(std::vector<proto::Finding>& findings) const override {
    if (finding_) findings.push_back(*finding_);
  }

 private:
  struct Input {
    std::optional<int64_t> equal_since;  // A step.
    std::set<uint64_t> shared;           // The changed digests since then.
    size_t changes = 0;
    bool has_differed = false;
  };
  using Inputs = std::map<uint64_t, Input>;  // By their names.

  static bool IsShared(const Input& input, const Inputs& all) {
    if (input.shared.size() >= kSharedValues) return true;
    return input.shared.size() >= kFewestSharedValues && input.changes >= kSharedValues &&
           std::ranges::none_of(all, [](const auto& each) { return each.second.has_differed; });
  }

  // Returns whether some input is now known to be shared.
  static bool Follow(const Comparison& comparison, Inputs& inputs) {
    for (const auto& [column, digests] : comparison.columns) {
      if (column.kind != proto::ReplicaPart::INPUT || column.index != 0) continue;
      if (inputs.size() == kMaxInputs && !inputs.contains(column.names)) continue;
      Input& input = inputs[column.names];
      if (digests.size() > 1) input = {.has_differed = true};
      if (digests.begin()->second.size() != comparison.ranks) continue;
      input.equal_since = input.equal_since.value_or(comparison.step);
      const auto changed = comparison.columns.find({column.kind, column.number, column.names, 1});
      if (changed != comparison.columns.end() && !changed->second.contains(0)) {
        input.shared.insert(digests.begin()->first);
        ++input.changes;
      }
    }
    return std::ranges::any_of(inputs,
                               [&](const auto& each) { return IsShared(each.second, inputs); });
  }

  void Report(const Comparison& comparison, const Inputs& inputs, const EventStamp& stamp) {
    proto::Finding& finding =
        finding_.emplace(NewFinding(proto::Finding::SAME_DATA, proto::Finding::WARNING));
    stamp.SetAsProof(finding);
    finding.set_settled(true);
    proto::SameData& facts = *finding.mutable_same_data();
    for (const auto& [names, input] : inputs) {
      const std::string name(job_.definitions.key(names));
      if (IsShared(input, inputs)) {
        facts.add_inputs(name);
        facts.set_differed_before(input.has_differed);
        if (*input.equal_since >= 0) finding.set_step(*input.equal_since);
      } else if (input.has_differed && input.shared.size() < kSharedValues / 2) {
        facts.add_other_inputs(name);
      }
    }
    std::ranges::sort(*facts.mutable_inputs());
    std::ranges::sort(*facts.mutable_other_inputs());
    facts.set_unsharded_loader(comparison.columns.contains({proto::ReplicaPart::UNSHARDED_LOADER}));

    const Communicator& communicator = *job_.find(comparison.communicator);
    std::set<Participant> members;
    for (int rank = 0; rank < communicator.size(); ++rank) {
      if (communicator.who(rank)) members.insert(*communicator.who(rank));
    }
    Blame(members, job_.processes, finding);
    ++counters_.revision;
  }

  PerModel<Inputs> models_;
  std::optional<proto::Finding> finding_;
};

const Registration<SameData> kSameData("same_data");

}  // namespace
}  // namespace rankwatch
