#ifndef WATCHDOG_POSTMORTEM_PROGRESS_H_
#define WATCHDOG_POSTMORTEM_PROGRESS_H_

#include <cstddef>
#include <functional>
#include <string_view>

namespace rankwatch {

// Called often during long work, one call at a time, with how much of it is done.
using Progress = std::function<void(std::string_view work, size_t done, size_t total)>;

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_PROGRESS_H_
