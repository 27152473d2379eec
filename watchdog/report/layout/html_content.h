#ifndef WATCHDOG_REPORT_LAYOUT_HTML_CONTENT_H_
#define WATCHDOG_REPORT_LAYOUT_HTML_CONTENT_H_

#include "nlohmann/json.hpp"
#include "proto/report.pb.h"

namespace rankwatch {

// What report.html.inja lays out. Every list and every text in it is bounded.
nlohmann::json HtmlContent(const proto::Report& report);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_HTML_CONTENT_H_
