#ifndef TESTS_SIMULATION_RANKS_H_
#define TESTS_SIMULATION_RANKS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>
#include <vector>

#include "proto/events.pb.h"
#include "tests/simulation/plan.h"

namespace rankwatch::simulation {

// Runs a plan on virtual time, as NCCL or Gloo would, and gives the events that an agent would.
class Ranks {
 public:
  explicit Ranks(const Plan& plan);

  // Lets every rank go as far as it can at this time.
  void Run(int now_ms);

  bool ended(int rank) const { return ranks_[rank].ended; }
  static uint64_t ProcessOf(int rank) { return rank + 1; }

  // The rank's events since the last call. With `look`, its waits are among them.
  std::vector<proto::Event> TakeEvents(int rank, bool look);
  void AnswerForStacks(int rank, uint64_t request);

 private:
  // A rank's collectives on a communicator, or its sends to or receives from one peer there.
  using Channel = std::tuple<int, int, int, int>;  // Communicator, rank, operation, peer.

  struct Made {
    const Call* call;
    proto::AwaitedCall awaited;
    std::optional<int> ready_ms;  // When its peers had all started it.
  };
  // What a thread or a stream is at: calls, or else work until a time.
  struct Task {
    std::vector<Made> calls;
    int ms = 0;
    int step = 0;
    uint64_t id = 0;
    std::optional<int> since_ms;
  };
  struct Rank {
    size_t next = 0;
    int step = -1;
    std::optional<Task> task;
    std::vector<Made> started;
    std::deque<Task> stream;
    const Action* spawned = nullptr;
    int spawn_ms = 0;
    bool ended = false;
    std::optional<std::pair<int, proto::Exit>> ending;  // When, and how.
    std::vector<proto::Event> events;
    std::string shown_waits;
  };

  // Each returns whether anything moved.
  bool RunHost(int rank);
  bool RunStream(int rank);
  bool Begin(int rank, const Action& action);

  std::vector<Made> Record(int rank, const Action& action);
  void Start(const std::vector<Made>& calls);
  bool Done(int rank, Task& task);
  std::vector<int> Missing(const Made& made) const;
  void End(int rank, int after_ms, int status, int signal);
  void Raise(int rank, const char* text, bool from_backend);
  proto::Wait WaitOf(const Task& task, proto::Wait::State state, uint64_t lane) const;
  void ShowWaits(int rank);
  proto::Event& Emit(int rank);
  uint64_t Define(int rank, const std::vector<std::string>& keys);

  const Plan& plan_;
  std::vector<Rank> ranks_;
  std::map<Channel, uint64_t> made_, started_;
  std::set<std::pair<int, uint64_t>> defined_;
  int now_ms_ = 0;
  uint64_t tasks_ = 0;
};

}  // namespace rankwatch::simulation

#endif  // TESTS_SIMULATION_RANKS_H_
