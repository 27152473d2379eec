// Cuts a log into lines, in bounded memory, and passes over those that say nothing.

#ifndef WATCHDOG_POSTMORTEM_LOGS_LINES_H_
#define WATCHDOG_POSTMORTEM_LOGS_LINES_H_

#include <cstddef>
#include <functional>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "re2/re2.h"

namespace rankwatch::logs {

inline constexpr size_t kMaxLineBytes = size_t{16} << 20;

// Fills the start of the buffer, and returns how many bytes that was. Zero is the end.
using Bytes = std::function<size_t(char* buffer, size_t size)>;

// Calls `take` with each line that has a match of `telling`, and with the next line whatever it has
// if `take` returned true. A carriage return ends a line too, as it does a progress bar. The text
// is UTF-8, or UTF-16 with its mark.
absl::Status ForEachLine(Bytes bytes, const RE2& telling,
                         absl::FunctionRef<bool(std::string_view)> take);

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_LINES_H_
