#ifndef WATCHDOG_ANALYSIS_RANKS_LIFE_H_
#define WATCHDOG_ANALYSIS_RANKS_LIFE_H_

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "absl/time/time.h"
#include "proto/events.pb.h"

namespace rankwatch {

// Whether the wait's lane is known to be held by its calls.
inline bool Holds(const proto::Wait& wait) {
  return wait.state() == proto::Wait::BLOCKED || wait.state() == proto::Wait::RUNNING;
}

// A wait this short has not timed out.
inline constexpr absl::Duration kShortestTimeout = absl::Seconds(1);

struct StandingWait {
  proto::Wait wait;
  absl::Time since;
};

// A call on a GPU that some peer has not made, as a presumed wait.
struct UnmetCall {
  StandingWait standing;
  bool followed;  // CUDA events follow it, so a wait for it is seen.
};

// What is known of one process as time passes.
struct Life {
  proto::Contact::State contact = proto::Contact::HEARD;
  absl::Time lost_at;
  std::optional<absl::Time> last_progress;  // A call, a step, a forward pass or a join.
  uint64_t last_drop = 0;                   // The ordinal of the event.
  bool regrouped = false;
  bool ever_failed = false;  // It may since have made calls that were not recorded.
  // A mismatch or a stop in its family explains whatever it does next.
  bool closed = false;
  absl::Time stopped_at = absl::InfiniteFuture();

  // They stay as they last were when the process ends.
  std::vector<StandingWait> waits;
  std::vector<UnmetCall> unmet;
  // Forgotten when the process makes another call, as is `raised` unless it was uncaught.
  std::optional<StandingWait> failed_wait;
  absl::Time failed_at;
  // The last one that was forgotten. It stands again if the next call fails at once.
  std::optional<StandingWait> forgotten_wait;

  std::optional<proto::Raised> raised;
  std::optional<proto::Exit> exit;
  absl::Time ended_at;  // When it first showed that it was on its way out.

  bool gone() const { return exit || (raised && raised->uncaught()); }
  bool live() const { return !gone() && contact == proto::Contact::HEARD; }
  bool silent() const { return !exit && contact != proto::Contact::HEARD; }

  // How long the wait has kept the process from doing anything else.
  absl::Duration Idle(const StandingWait& wait, absl::Time now) const {
    return now - std::max(wait.since, last_progress.value_or(wait.since));
  }

  // The waits that are seen, and those that are only presumed.
  std::vector<const StandingWait*> LastWaits() const;

  void Progress(absl::Time now);
  // The process aborts or shrinks a communicator, which ends its waits.
  void Regroup(absl::Time when);
  void Add(const proto::Waits& current, absl::Time now);
  void Add(const proto::Wait& failed, absl::Time when);
  void Add(const proto::Raised& leaving, absl::Time when);
  void Add(const proto::Exit& ended, absl::Time when);
};

// By process.
using Lives = std::map<uint64_t, Life>;

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_RANKS_LIFE_H_
