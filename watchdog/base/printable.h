#ifndef WATCHDOG_BASE_PRINTABLE_H_
#define WATCHDOG_BASE_PRINTABLE_H_

#include <string>
#include <string_view>

namespace rankwatch {

// Returns text that a string field can hold and a terminal will only display: control characters
// become \xNN, as do all bytes outside ASCII if the text is not UTF-8. Changes nothing the second
// time.
std::string Printable(std::string_view text);

}  // namespace rankwatch

#endif  // WATCHDOG_BASE_PRINTABLE_H_
