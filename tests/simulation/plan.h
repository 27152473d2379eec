#ifndef TESTS_SIMULATION_PLAN_H_
#define TESTS_SIMULATION_PLAN_H_

#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "proto/events.pb.h"

namespace rankwatch::simulation {

// Gives the same numbers with any standard library.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}
  int Below(size_t limit) { return static_cast<int>(engine_() % limit); }
  int Between(int low, int high) { return low + Below(high - low + 1); }
  bool OneIn(int n) { return Below(n) == 0; }

 private:
  std::mt19937_64 engine_;
};

inline constexpr int kForeverMs = 1 << 28;

// A call, on a communicator given by its index in the plan. Peers are its ranks.
struct Call {
  int communicator;
  proto::Signature signature;
  int site;
  std::string key;
  std::vector<std::string> keys;
  int transfer_ms = 0;  // From when its peers have started it.
  bool lost = false;    // Its record is.
};

struct Action {
  enum Kind {
    kStep,
    kWork,    // On the host, for `ms`.
    kKernel,  // On the GPU, likewise.
    kCall,    // Makes `calls` as a group, and waits for them.
    kStart,   // Makes them, and goes on.
    kFinish,  // Waits for those that were started.
    kSpawn,   // Starts a thread that makes them after `ms`.
    kSync,    // The host waits for its GPU, where that cannot be seen.
    kTell,    // Records `event`, in which a Replica's communicator is an index in the plan.
    kRaise,
    kKilled,
    kExit,
  };
  Kind kind;
  int step;
  int ms = 0;
  std::vector<Call> calls;
  proto::Event event;
};

struct Plan {
  int steps;
  // Calls are queued on a stream, and the host runs ahead. Otherwise they block the host.
  bool on_gpu;
  // A send, or a collective whose caller needs nothing, ends without its peers.
  bool eager;
  // A wait for a rank that has gone fails, as under Gloo. Otherwise it lasts.
  bool waits_fail;
  // Ends the other ranks once one has failed.
  bool has_launcher;
  std::vector<std::vector<int>> communicators;  // The first two hold every rank, in order.
  std::vector<std::vector<Action>> ranks;
  std::optional<int> never_joins;

  int RankIn(int communicator, int rank) const;
};

// A correct job: some mix of data, tensor, pipeline and expert parallelism.
Plan GeneratePlan(Random& random);

// Adds what makes a correct job look wrong: long pauses, slow transfers, and a cycle that a second
// thread breaks.
void AddDistractions(Plan& plan, Random& random);

// Loses some records of the steps before `step`.
void LoseRecords(Plan& plan, int step, Random& random);

}  // namespace rankwatch::simulation

#endif  // TESTS_SIMULATION_PLAN_H_
