#ifndef WATCHDOG_POSTMORTEM_DEAD_JOB_H_
#define WATCHDOG_POSTMORTEM_DEAD_JOB_H_

#include <cstdint>
#include <optional>

#include "absl/time/time.h"
#include "proto/events.pb.h"
#include "proto/report.pb.h"
#include "watchdog/analysis/analysis.h"

namespace rankwatch {

// The analysis of a dead job that was not watched, in which any wait has lasted long enough.
class DeadJob {
 public:
  // Every rank joins this first, which gives it its global rank. It has no calls.
  static constexpr uint64_t kWorld = 1;

  static proto::Event& AddEvent(int rank, proto::Batch& batch) {
    proto::Event& event = *batch.add_events();
    event.set_process(rank + 1);
    return event;
  }

  static void AddRank(int rank, int world_size, proto::Batch& batch) {
    proto::Process& process = *AddEvent(rank, batch).mutable_started();
    process.set_launcher_rank(rank);
    process.set_launcher_size(world_size);
    proto::Join& join = *AddEvent(rank, batch).mutable_join();
    join.set_communicator(kWorld);
    join.set_rank(rank);
    join.set_size(world_size);
  }

  void Take(const proto::Batch& batch) { analysis_.Add(batch, now_); }

  proto::Report After(const proto::Batch& batch) {
    Take(batch);
    analysis_.Tick(now_ += absl::Hours(1));
    return analysis_.Report();
  }

  proto::RankPlaces Locate() { return analysis_.Locate(now_, std::nullopt); }

 private:
  Analysis analysis_{{.post_mortem = true}};
  absl::Time now_ = absl::UnixEpoch();
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_DEAD_JOB_H_
