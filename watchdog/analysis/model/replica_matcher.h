#ifndef WATCHDOG_ANALYSIS_MODEL_REPLICA_MATCHER_H_
#define WATCHDOG_ANALYSIS_MODEL_REPLICA_MATCHER_H_

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "proto/events.pb.h"
#include "watchdog/analysis/calls/communicator.h"
#include "watchdog/analysis/calls/memory_reservation.h"
#include "watchdog/analysis/model/per_model.h"

namespace rankwatch {

// One value of a proto::ReplicaPart.
struct ReplicaColumn {
  proto::ReplicaPart::Kind kind;
  uint64_t number = 0;
  uint64_t names = 0;
  int index = 0;
  auto operator<=>(const ReplicaColumn&) const = default;
};

// For each value, the communicator's ranks that have it.
using Votes = std::map<uint64_t, std::vector<int>>;

// What two or more ranks said of their copies of a model before one update.
struct Comparison {
  uint64_t communicator;
  uint64_t model;
  int64_t number;  // Counts the model's comparisons from one.
  int64_t step;
  uint64_t site;
  size_t ranks;
  bool complete;  // Every member is among them.
  std::map<ReplicaColumn, Votes> columns;
};

// Sets the ranks' proto::Replica events for one update side by side. An update is compared once
// every member has been heard of for it or a later one, or when there is no room to wait longer.
class ReplicaMatcher {
 public:
  // `communicator` is null if it is not known.
  void Add(const proto::Replica& replica, uint64_t process, const Communicator* communicator);

  // Those that the last event completed, oldest first.
  const std::vector<Comparison>& latest() const { return latest_; }

  void Forget(uint64_t communicator) { models_.Forget(communicator); }
  int64_t bytes() const { return bytes_; }

 private:
  struct Update {
    int64_t step = -1;
    uint64_t site = 0;
    std::vector<bool> heard;  // By rank.
    size_t ranks = 0;
    absl::flat_hash_map<std::string, std::vector<int>> parts;  // Serialised, with their ranks.
    MemoryReservation memory;
  };
  struct Model {
    std::map<std::pair<uint64_t, uint64_t>, Update> open;  // By sequence and repeat.
    int64_t compared = 0;
  };

  void CloseOldest(const proto::Replica& of, Model& model);

  int64_t bytes_ = 0;
  PerModel<Model> models_;
  std::vector<Comparison> latest_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_MODEL_REPLICA_MATCHER_H_
