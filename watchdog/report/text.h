#ifndef WATCHDOG_REPORT_TEXT_H_
#define WATCHDOG_REPORT_TEXT_H_

#include <string>

#include "proto/report.pb.h"

namespace rankwatch {

enum class Colour { kOff, kOn };

// One finding, laid out like a compiler's diagnostic.
std::string RenderFinding(const proto::Finding& finding, Colour colour);

// "checked 2,882 calls on 8 ranks; no mismatch found", and what went unchecked, on one line.
std::string RenderTotals(const proto::Report& report);

// The whole of report.txt.
std::string RenderText(const proto::Report& report, Colour colour);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_TEXT_H_
