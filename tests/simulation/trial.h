#ifndef TESTS_SIMULATION_TRIAL_H_
#define TESTS_SIMULATION_TRIAL_H_

#include <cstdint>
#include <optional>
#include <string>

#include "proto/report.pb.h"
#include "tests/simulation/fault.h"

namespace rankwatch::simulation {

struct Trial {
  std::optional<Fault> fault;
  // The one that would have stopped the job, or else the last.
  proto::Report report;
  // Empty if the report is right.
  std::string complaint;
};

// `seed` decides the job and its fault. `delivery` decides how its ranks are spread over agents,
// and when their events arrive. With `history_bytes`, the coordinator is restarted at some time,
// and the agents have kept that much of what was verified.
Trial RunTrial(uint64_t seed, bool faulty, uint64_t delivery,
               std::optional<size_t> history_bytes = std::nullopt);

// The same for a job that may have a fault which never hangs.
Trial RunSilentTrial(uint64_t seed);

}  // namespace rankwatch::simulation

#endif  // TESTS_SIMULATION_TRIAL_H_
