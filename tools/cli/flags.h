// What the commands' flags have in common.

#ifndef TOOLS_CLI_FLAGS_H_
#define TOOLS_CLI_FLAGS_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "CLI/CLI.hpp"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "watchdog/transport/channel.h"

namespace rankwatch::cli {

inline constexpr std::string_view kDefaultAddress = "127.0.0.1:7486";

// Each of these flags is also a variable: that of --stall-after is RANKWATCH_STALL_AFTER. `parse`
// gets the default at once, and later the user's value. It is not a validator, since CLI11 passes
// over a variable that fails one. An error's message says what the value is not.
using ParseFlag = std::function<absl::Status(const std::string&)>;
void AddFlag(CLI::App& command, const std::string& name, const std::string& type,
             const std::string& initial, const char* help, ParseFlag parse);

// A flag that needs no value, and is off by default. Its variable is 1 or 0.
void AddSwitch(CLI::App& command, const std::string& name, bool& value, const char* help);

// In these, the default is what `value` holds.
void AddFlag(CLI::App& command, const std::string& name, std::string& value, const char* type,
             const char* help);
void AddAddressFlag(CLI::App& command, const std::string& name, std::string& value,
                    const char* help);
void AddChoiceFlag(CLI::App& command, const std::string& name, std::string& value,
                   const std::vector<std::string>& choices, const char* help);

// These take a number of seconds, or of days as in 30d, too.
ParseFlag TimeAboveZero(absl::Duration& time);
ParseFlag TimeOrZero(absl::Duration& time);

absl::Status CheckAddress(const std::string& address);
bool IsLoopback(const std::string& address);

// The files that the secrets are in. A secret itself is never a flag, which `ps` would show.
class SecretFlags {
 public:
  enum class End { kClient, kServer };

  void AddTo(CLI::App& command, End end);
  absl::StatusOr<Credentials> ReadCredentials() const;

  // By default it is the user's own, from a file in their home that is made on first use.
  absl::StatusOr<std::string> ReadJobKey() const;

 private:
  std::string token_, job_key_, authority_, certificate_, private_key_;
};

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_FLAGS_H_
