#ifndef WATCHDOG_REPORT_LAYOUT_MARKDOWN_H_
#define WATCHDOG_REPORT_LAYOUT_MARKDOWN_H_

#include <string>

#include "proto/report.pb.h"

namespace rankwatch {

// The report, short enough to paste into an issue.
std::string RenderMarkdown(const proto::Report& report);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_MARKDOWN_H_
