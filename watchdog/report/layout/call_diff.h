#ifndef WATCHDOG_REPORT_LAYOUT_CALL_DIFF_H_
#define WATCHDOG_REPORT_LAYOUT_CALL_DIFF_H_

#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

// One line of several sides' calls. A side has null where it has no such call.
struct DiffRow {
  std::vector<const proto::ShownCall*> calls;
  bool first_divergence = false;
};

// Lines up the calls of the finding's first `sides` sides, so that equal calls share a row even
// when one side has skipped some.
std::vector<DiffRow> DiffCalls(const proto::Finding& finding, int sides);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_CALL_DIFF_H_
