// Compares the paths by which two sets of ranks came to different calls.

#ifndef WATCHDOG_ANALYSIS_CALLS_PARTING_H_
#define WATCHDOG_ANALYSIS_CALLS_PARTING_H_

#include <array>
#include <optional>
#include <vector>

#include "proto/report.pb.h"
#include "watchdog/analysis/ranks/definitions.h"

namespace rankwatch {

// Sides are 0 and 1.
struct Parting {
  struct Branch {
    int side;
    proto::Branch branch;  // Without its ranks.
  };
  std::vector<Branch> branches;  // The likeliest first.
  // Of each side, the lines that led to its call, out to the function that both are in.
  std::array<std::vector<proto::Site>, 2> callers;
  // The side whose call is one that the other could not have made then, if only one's is.
  std::optional<int> on_own_path;
};

// `previous` is the last call that both made, or null. `added_by` is the side that is known to have
// made a call which the other left out.
Parting FindParting(const std::array<const proto::Call*, 2>& calls, const proto::Call* previous,
                    std::optional<int> added_by, const Definitions& definitions);

// An `if` on the way to the site that some ranks can never pass, and that gives them no other way
// to the call.
std::optional<proto::Branch> RankTestBefore(const proto::Site& site);

}  // namespace rankwatch

#endif  // WATCHDOG_ANALYSIS_CALLS_PARTING_H_
