#ifndef WATCHDOG_REPORT_LAYOUT_TEXT_H_
#define WATCHDOG_REPORT_LAYOUT_TEXT_H_

#include <string>
#include <string_view>

#include "proto/report.pb.h"

namespace rankwatch {

enum class Colour { kOff, kOn };

// The first line of a finding.
std::string RenderHeadline(const proto::Finding& finding);

// One finding, laid out like a compiler's diagnostic.
std::string RenderFinding(const proto::Finding& finding, Colour colour);

// "checked 2,882 calls on 8 ranks; no mismatch found", and what went unchecked, on one line.
std::string RenderTotals(const proto::Report& report);

// The sentence that says what such a report never covers.
std::string_view OutOfSight(const proto::Report& report);

// What follows the findings: times, totals, and what went unchecked.
std::string RenderEnding(const proto::Report& report, Colour colour);

// The whole of report.txt.
std::string RenderText(const proto::Report& report, Colour colour);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_TEXT_H_
