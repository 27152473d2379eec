#ifndef WATCHDOG_REPORT_LAYOUT_HTML_H_
#define WATCHDOG_REPORT_LAYOUT_HTML_H_

#include <string>

#include "proto/report.pb.h"

namespace rankwatch {

// report.html: one file with no script, which loads nothing.
std::string RenderHtml(const proto::Report& report);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_HTML_H_
