#ifndef TOOLS_CLI_ADDRESS_H_
#define TOOLS_CLI_ADDRESS_H_

#include <string>

#include "absl/strings/numbers.h"

namespace rankwatch::cli {

// A validator for CLI11: returns what is wrong with HOST:PORT, or nothing.
inline std::string CheckAddress(const std::string& address) {
  const size_t colon = address.rfind(':');
  int port = -1;
  const bool good = colon != std::string::npos && colon > 0 &&
                    absl::SimpleAtoi(address.substr(colon + 1), &port) && port >= 0 &&
                    port <= 65535;
  return good ? "" : "'" + address + "' is not HOST:PORT";
}

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_ADDRESS_H_
