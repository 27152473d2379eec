#include "watchdog/analysis/model/replica_matcher.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace rankwatch {
namespace {

constexpr size_t kMaxOpenUpdates = 1024;  // Of one model.
constexpr int64_t kMaxOpenBytes = 16 << 20;
constexpr int64_t kOpenPartBytes = 128;

}  // namespace

void ReplicaMatcher::Add(const proto::Replica& replica, uint64_t process,
                         const Communicator* communicator) {
  latest_.clear();
  if (communicator == nullptr || !communicator->Holds(process, replica.rank())) return;
  Model& model = models_.Get(replica.communicator(), replica.model());
  const std::pair place(replica.sequence(), replica.repeat());
  Update& update =
      model.open.try_emplace(place, Update{.memory = MemoryReservation(bytes_)}).first->second;
  update.heard.resize(communicator->size());
  if (update.heard[replica.rank()]) return;
  update.heard[replica.rank()] = true;
  ++update.ranks;
  // A rank that has skipped an update is behind in its count of steps.
  update.step = std::max(update.step, replica.step());
  update.site = replica.site();
  update.memory.Add(kOpenPartBytes);
  for (const proto::ReplicaPart& part : replica.parts()) {
    const auto [entry, fresh] = update.parts.try_emplace(part.SerializeAsString());
    entry->second.push_back(replica.rank());
    if (fresh) update.memory.Add(kOpenPartBytes + std::ssize(entry->first));
  }

  // Each rank tells of its updates in order, so no more will be heard of the earlier ones.
  const bool complete = update.ranks == update.heard.size();
  while (!model.open.empty() &&
         ((complete && model.open.begin()->first <= place) || model.open.size() > kMaxOpenUpdates ||
          (bytes_ > kMaxOpenBytes && model.open.size() > 1))) {
    CloseOldest(replica, model);
  }
}

void ReplicaMatcher::CloseOldest(const proto::Replica& of, Model& model) {
  const auto oldest = model.open.extract(model.open.begin());
  const Update& update = oldest.mapped();
  if (update.ranks < 2) return;
  Comparison& comparison = latest_.emplace_back(
      Comparison{of.communicator(), of.model(), ++model.compared, update.step, update.site,
                 update.ranks, update.ranks == update.heard.size()});
  proto::ReplicaPart part;
  for (const auto& [serialised, ranks] : update.parts) {
    if (!part.ParseFromString(serialised)) continue;
    for (int i = 0; i < part.values_size(); ++i) {
      std::vector<int>& voters =
          comparison.columns[{part.kind(), part.number(), part.names(), i}][part.values(i)];
      voters.insert(voters.end(), ranks.begin(), ranks.end());
    }
  }
}

}  // namespace rankwatch
