#ifndef WATCHDOG_POSTMORTEM_FLIGHT_JSON_H_
#define WATCHDOG_POSTMORTEM_FLIGHT_JSON_H_

#include <string_view>

#include "absl/status/statusor.h"
#include "watchdog/postmortem/flight/document.h"

namespace rankwatch::flight {

// Reads JSON under a document's limits. Damage is a DataLoss error.
absl::StatusOr<Value> ReadJson(std::string_view bytes, Document& document);

}  // namespace rankwatch::flight

#endif  // WATCHDOG_POSTMORTEM_FLIGHT_JSON_H_
