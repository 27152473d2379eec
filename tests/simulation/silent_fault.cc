#include "tests/simulation/silent_fault.h"

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <vector>

namespace rankwatch::simulation {
namespace {

using proto::Finding;
using proto::ReplicaPart;

enum Twist { kNone, kLocalSgd, kFlippedBit, kOwnRate, kLoad, kOneSeed, kNoWait, kTransposed };

struct Way {
  const char* name;
  Finding::Kind kind;
  ReplicaPart::Kind evidence = ReplicaPart::UNKNOWN_PART;
};
constexpr Way kWays[] = {
    {"none", {}},
    {"none, in local SGD", {}},
    {"a flipped bit", Finding::REPLICA_DRIFT},
    {"another learning rate", Finding::REPLICA_DRIFT, ReplicaPart::SETTINGS},
    {"weights loaded on one rank", Finding::REPLICA_DRIFT, ReplicaPart::LOADED},
    {"one seed on every rank", Finding::SAME_DATA},
    {"a missing wait", Finding::NOT_AWAITED},
    {"a transposed tensor", Finding::LAYOUT_MISMATCH},
};

constexpr int kUpdates = 20, kSlices = 3, kLocalUpdates = 4;

// What one rank does at one update. The twist begins at update `from`, on the rank if it is `odd`.
struct UpdateOfRank {
  Twist twist;
  int rank, update, from;
  bool odd;

  bool Has(Twist wanted, int delay = 0) const {
    return twist == wanted && odd && update >= from + delay;
  }

  Action Tell() const {
    Action action = {Action::kTell};
    if (Has(kNoWait)) {
      action.event.mutable_note()->set_kind(proto::Note::UPDATED_BEFORE_WAIT);
      return action;
    }
    proto::Replica& replica = *action.event.mutable_replica();
    replica.set_rank(rank);
    replica.set_sequence(update + 1);
    replica.set_step(update);
    const auto add = [&](ReplicaPart::Kind kind, int number, std::initializer_list<int> values) {
      ReplicaPart& part = *replica.add_parts();
      part.set_kind(kind);
      part.set_number(number);
      part.mutable_values()->Assign(values.begin(), values.end());
    };
    const int slice = update % kSlices;
    const bool drifts = Has(kLoad) || Has(kOwnRate, 1) || (Has(kFlippedBit) && slice == 1) ||
                        (twist == kLocalSgd && update % kLocalUpdates != 0);
    const int weights = 100 * update + 1 + (drifts ? rank + 1 : 0);
    add(ReplicaPart::WEIGHTS, slice + 1, {weights});
    add(ReplicaPart::WEIGHTS, 0, {twist == kFlippedBit ? 1 : weights});
    add(ReplicaPart::SETTINGS, 0, {Has(kOwnRate)});
    add(ReplicaPart::INPUT, 0,
        {100 * update + (twist == kOneSeed && update >= from ? 0 : rank), 1});
    if (twist == kLocalSgd) add(ReplicaPart::UNSYNCED, 0, {0});
    if (Has(kLoad) && update == from) add(ReplicaPart::LOADED, 0, {0});
    return action;
  }

  Action Reduce() const {
    proto::Signature matrix;
    matrix.set_operation(proto::ALL_REDUCE);
    matrix.set_data_type(proto::F32);
    matrix.set_reduction(proto::SUM);
    matrix.set_count(6);
    for (const uint32_t dimension : {0, 1}) {
      matrix.add_shape(2 + dimension);
      matrix.add_dim_order(Has(kTransposed) ? 1 - dimension : dimension);
    }
    return {Action::kCall, 0, 0, {{0, matrix, /*site=*/99}}};
  }
};

}  // namespace

Fault PlantSilentFault(Plan& plan, Random& random) {
  const auto twist = static_cast<Twist>(random.Below(std::size(kWays)));
  const int odd = random.Below(plan.ranks.size()), from = random.Between(2, kUpdates / 2);
  for (int rank = 0; rank < std::ssize(plan.ranks); ++rank) {
    std::vector<Action> added;
    for (int update = 0; update < kUpdates; ++update) {
      const UpdateOfRank each = {twist, rank, update, from, rank == odd};
      added.insert(added.end(), {{Action::kStep}, each.Reduce(), each.Tell()});
    }
    plan.ranks[rank].insert(plan.ranks[rank].begin(), added.begin(), added.end());
  }

  const Way& way = kWays[twist];
  Fault fault = {way.name, way.kind, {odd}};
  fault.evidence = way.evidence;
  // Two copies that differ have no majority.
  if (twist == kOneSeed || (way.kind == Finding::REPLICA_DRIFT && plan.ranks.size() == 2)) {
    fault.culprits = plan.communicators[0];
  }
  return fault;
}

}  // namespace rankwatch::simulation
