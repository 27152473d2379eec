#ifndef WATCHDOG_ANALYSIS_RANKS_PROCESSES_H_
#define WATCHDOG_ANALYSIS_RANKS_PROCESSES_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "absl/container/btree_map.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "proto/events.pb.h"
#include "proto/report.pb.h"

namespace rankwatch {

// One of the ranks of a process. For a rank that no process is known to hold, the process is zero
// and `local_rank` is the global rank.
struct Participant {
  uint64_t process = 0;
  uint32_t local_rank = 0;
  auto operator<=>(const Participant&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, Participant who) {
    return Hash::combine(std::move(hash), who.process, who.local_rank);
  }
};

std::set<uint64_t> ProcessesOf(const std::set<Participant>& ranks);

// Who each participant is, and what it has said about its steps.
class Processes {
 public:
  void Start(uint64_t process, const proto::Process& started);
  void Join(uint64_t process, const proto::Join& join);
  void Leave(Participant who);
  void Add(uint64_t process, const proto::Device& device);
  void Add(uint64_t process, const proto::Note& note);
  void StartStep(uint64_t process, int64_t step);

  // Whether the participant has joined anything.
  bool Knows(Participant who) const;

  // The process's ranks, which are none until it has joined something.
  std::vector<Participant> RanksOf(uint64_t process) const;

  // The largest communicator that the participant has joined, or zero.
  uint64_t WorldOf(Participant who) const;

  // The process that holds or is launched as each global rank of a job of `size`. It is a guess,
  // since one launch may hold several jobs. Those that are `preferred` win over others.
  std::map<int, Participant> GuessRanks(int size,
                                        absl::FunctionRef<bool(uint64_t)> preferred) const;

  // Whether a launcher started the process as a rank.
  bool Launched(uint64_t process) const;

  // The nearest rank that the process descends from, or zero.
  uint64_t StartedBy(uint64_t process) const;

  void Forget(uint64_t process) { processes_.erase(process); }

  // A participant's rank in the largest communicator that it has joined, unless its launcher
  // started more processes than that or it has joined none.
  int GlobalRank(Participant who) const;
  proto::RankLocation Locate(Participant who) const;

  // What `thread` noted in steps `first` to `last`, and notes that hold for the rest of the job.
  // In a process with one rank, every thread's notes are that rank's.
  std::vector<proto::Note> Notes(Participant who, uint32_t thread, int64_t first,
                                 int64_t last) const;

  // The step that the process started last, or -1.
  int64_t LatestStep(uint64_t process) const;

  // Of the process's latest step and the one before it.
  std::vector<proto::Note> LastNotes(Participant who) const;

  size_t size() const { return processes_.size(); }
  int nodes() const { return nodes_; }
  int world_size() const { return world_size_; }
  int ranks_seen() const { return static_cast<int>(seen_.size()); }

 private:
  static constexpr size_t kNotesKept = 256;
  static constexpr size_t kSkippedBackwardsKept = 8;

  struct Rank {
    int rank = 0;
    int size = 0;
    uint64_t world = 0;
    int communicators = 0;
    std::optional<int> gpu;
  };
  struct Process {
    proto::Process started;
    uint64_t started_by = 0;
    int64_t step = -1;
    absl::btree_map<uint32_t, Rank> ranks;
    std::deque<proto::Note> notes;
    std::vector<proto::Note> skipped_backwards;  // The first few, whose effect lasts.
  };

  static int GlobalRank(const Process& process, const Rank& rank);
  void Count(const Process& process, int change);

  absl::flat_hash_map<uint64_t, Process> processes_;
  absl::flat_hash_map<int, int> seen_;  // How many participants have each global rank.
  int world_size_ = 0;
  int nodes_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_RANKS_PROCESSES_H_
