#ifndef TESTS_SIMULATION_SILENT_FAULT_H_
#define TESTS_SIMULATION_SILENT_FAULT_H_

#include "tests/simulation/fault.h"
#include "tests/simulation/plan.h"

namespace rankwatch::simulation {

// Adds updates of a model that every rank holds a copy of, and in most plans a fault in them that
// never hangs. If there is none, the kind is unknown.
Fault PlantSilentFault(Plan& plan, Random& random);

}  // namespace rankwatch::simulation

#endif  // TESTS_SIMULATION_SILENT_FAULT_H_
