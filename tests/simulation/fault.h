#ifndef TESTS_SIMULATION_FAULT_H_
#define TESTS_SIMULATION_FAULT_H_

#include <string>
#include <vector>

#include "proto/report.pb.h"
#include "tests/simulation/plan.h"

namespace rankwatch::simulation {

// What was planted, and what the report must say. It is worked out from the plan alone.
struct Fault {
  std::string name;
  proto::Finding::Kind kind;
  std::vector<int> culprits;
  // False where there is no majority and no earlier order. The culprits are then all that are
  // involved, and need only include the planted one.
  bool can_be_told = true;
  int step = 0;
  proto::ReplicaPart::Kind evidence = proto::ReplicaPart::UNKNOWN_PART;  // Of a drift.
};

Fault PlantFault(Plan& plan, Random& random);

}  // namespace rankwatch::simulation

#endif  // TESTS_SIMULATION_FAULT_H_
