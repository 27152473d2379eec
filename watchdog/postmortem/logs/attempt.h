// What a log says of one attempt of a job.

#ifndef WATCHDOG_POSTMORTEM_LOGS_ATTEMPT_H_
#define WATCHDOG_POSTMORTEM_LOGS_ATTEMPT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "proto/events.pb.h"
#include "watchdog/postmortem/logs/message.h"

namespace rankwatch::logs {

inline constexpr std::string_view kDefaultGroup = "0";

struct Timeout {
  uint64_t sequence = 0;  // Zero if the call is not one of its group's numbered collectives.
  proto::Signature signature;
  double seconds = 0;
  int group_rank = 0;
  std::string group;  // Empty if the log does not say.
  proto::Site site;
};

// How far a rank has come in a group.
struct GroupStatus {
  int group_rank = 0;
  uint64_t enqueued = 0, completed = 0;
};

struct Traceback {
  enum Fate {
    kPrinted,   // It starts below the top of the stack, so something caught it.
    kAtTop,     // It is probably what ended the process.
    kUncaught,  // PyTorch's excepthook or a launcher says so.
  };

  Writer writer;
  std::string exception;
  proto::Site site;  // The user's innermost line.
  Fate fate = kPrinted;
  bool from_backend = false;
  bool after_timeout = false;  // Some rank had given up waiting by then.
  uint64_t order = 0;          // Within its file.
};

struct RankLog {
  std::optional<Timeout> timeout;  // The first, which is that of the oldest call.
  std::map<std::string, GroupStatus> groups;
  std::optional<Traceback> traceback;
  std::optional<proto::Exit> exit;
  bool seen_first = false;         // By its launcher, which calls that the root cause.
  std::optional<int> failed_like;  // The rank whose error a launcher quotes for this one too.
  std::string host;
  int pid = 0;
};

struct Attempt {
  static constexpr size_t kMaxUnranked = 64;

  bool has_timeout() const;

  // Whether both have the end of the same ranks, as other processes.
  bool Contradicts(const Attempt& other) const;

  // What this one has already stays.
  void Merge(Attempt other);

  std::map<int, RankLog> ranks;     // Each that is known to exist.
  std::vector<Traceback> unranked;  // The latest.
  std::map<int, proto::Exit> tasks_killed;
  int size = 0;  // If a launcher gives it.

  // Of torchrun: each one that has seen a failure, the workers that it names, and the global rank
  // of each one's first worker.
  bool under_torchrun = false;
  std::set<std::string> launchers;
  std::set<int> worker_pids, first_ranks;
  std::optional<std::pair<int, proto::Exit>> failed_local_rank;

  bool watchdog_stuck = false;  // PyTorch then aborts the process.
  bool lines_left_out = false;  // Ray prints one of several similar lines.
  std::string ended_by;         // A scheduler's or a launcher's line about a signal from outside.
};

// The ends of a job's attempts.
struct Attempts {
  int count = 0;
  Attempt first, last;  // `first` is empty unless there are several.
};

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_ATTEMPT_H_
