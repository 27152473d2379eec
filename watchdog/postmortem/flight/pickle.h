#ifndef WATCHDOG_POSTMORTEM_FLIGHT_PICKLE_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_PICKLE_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "watchdog/postmortem/flight/document.h"

namespace rankwatch::flight {

// Reads a pickle of protocol 2 to 5 that holds only plain data. Nothing is ever run: an opcode that
// would import or call something is refused. Text points into `bytes`. Damage is a DataLoss error.
absl::StatusOr<Value> ReadPickle(std::string_view bytes, Document& document);

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_PICKLE_H_
