#ifndef WATCHDOG_REPORT_LAYOUT_WAIT_DRAWING_H_
#define WATCHDOG_REPORT_LAYOUT_WAIT_DRAWING_H_

#include <cstddef>
#include <utility>
#include <vector>

#include "proto/report.pb.h"

namespace rankwatch {

// Who waits for whom, as boxes in a column with arrows between them. The culprits come first, and
// then the ranks that wait for them, nearest first.
struct WaitDrawing {
  static constexpr size_t kMaxBoxes = 12;

  struct Box {
    std::vector<int> ranks;
    const proto::ShownWait* wait = nullptr;  // The first of their waits, if they have one.
    bool culprit = false;
  };

  static WaitDrawing Of(const proto::Finding& finding);

  std::vector<Box> boxes;
  std::vector<std::pair<size_t, size_t>> arrows;  // From the box that waits.
  size_t boxes_left_out = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_WAIT_DRAWING_H_
