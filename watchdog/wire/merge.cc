#include "watchdog/wire/merge.h"

#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "watchdog/wire/calls.h"

namespace rankwatch {

std::vector<proto::Event> MergeCalls(std::vector<proto::Event> events) {
  std::vector<proto::Event> merged;
  // Positions in `merged`, plus one: of each process's last event, and of each call's.
  absl::flat_hash_map<uint64_t, size_t> latest;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, size_t> calls;
  for (proto::Event& event : events) {
    size_t& own = latest[event.process()];
    const proto::Call& call = event.call();
    if (event.has_call() && !call.discarded() && !IsTransfer(call.signature())) {
      size_t& same = calls[{call.communicator(), call.sequence()}];
      if (same > own && Identical(merged[same - 1].call(), call)) {
        merged[same - 1].mutable_call()->add_also_ranks(call.rank());
        merged[same - 1].mutable_call()->add_also_processes(event.process());
        own = same;
        continue;
      }
      same = merged.size() + 1;
    }
    merged.push_back(std::move(event));
    own = merged.size();
  }
  return merged;
}

void NameCallersOnce(proto::Batch& batch) {
  for (int i = batch.events_size() - 1; i > 0; --i) {
    proto::Event& event = *batch.mutable_events(i);
    if (!SameCallers(batch.events(i - 1), event)) continue;
    event.clear_process();
    event.mutable_call()->clear_also_ranks();
    event.mutable_call()->clear_also_processes();
  }
}

}  // namespace rankwatch
