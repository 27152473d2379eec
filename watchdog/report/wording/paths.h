// Where the ranks' paths parted, and what their calls were a part of.

#ifndef WATCHDOG_REPORT_WORDING_PATHS_H_
#define WATCHDOG_REPORT_WORDING_PATHS_H_

#include <string>
#include <vector>

#include "proto/report.pb.h"
#include "watchdog/report/wording/rules.h"

namespace rankwatch {

// Explains the finding's slip, its branches, and the contexts that set a side's call apart.
void ExplainPaths(proto::Finding& finding);

// A line of the user's, and the innermost test that decides whether it runs; or else its code.
std::string PlacePhrase(const proto::Site& site);

// The likeliest branch has one of these forms, or depends on one of these inputs.
Evidence PartedAt(std::vector<proto::Condition::Form> forms);
Evidence PartedOn(std::vector<proto::Condition::Input> inputs);

// The call that the likeliest branch leads to, if there is one.
const proto::ShownCall& CallAfterBranch(const proto::Finding& finding);

// The first side whose call has the context where another side's has not, or null.
const proto::Side* SideIn(proto::Path::Context context, const proto::Finding& finding);
Evidence OneSideIn(proto::Path::Context context);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_WORDING_PATHS_H_
