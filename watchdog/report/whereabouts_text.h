#ifndef WATCHDOG_REPORT_WHEREABOUTS_TEXT_H_
#define WATCHDOG_REPORT_WHEREABOUTS_TEXT_H_

#include <string>

#include "proto/report.pb.h"
#include "watchdog/report/text.h"

namespace rankwatch {

// Where each rank is, who waits for whom, and the stacks if there are any.
std::string RenderWhereabouts(const proto::Whereabouts& whereabouts, Colour colour);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_WHEREABOUTS_TEXT_H_
