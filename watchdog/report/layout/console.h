#ifndef WATCHDOG_REPORT_LAYOUT_CONSOLE_H_
#define WATCHDOG_REPORT_LAYOUT_CONSOLE_H_

#include <string_view>

#include "proto/report.pb.h"
#include "watchdog/report/layout/text.h"

namespace rankwatch {

inline constexpr int kFoundError = 86;
inline constexpr int kWrongUsage = 2;

// Writes one line to standard error, clear of any progress bar.
void Say(std::string_view message);

// Says the message as an error, and returns kWrongUsage.
int Refuse(std::string_view message);

// Writes a finding to standard error.
void Show(const proto::Finding& finding);

// Undoes what a killed program may have left behind: a hidden cursor, a colour.
void ResetTerminal();

Colour ColourFor(int fd);

}  // namespace rankwatch

#endif  // WATCHDOG_REPORT_LAYOUT_CONSOLE_H_
