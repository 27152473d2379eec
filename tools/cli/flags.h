// What the commands' flags have in common.

#ifndef TOOLS_CLI_FLAGS_H_
#define TOOLS_CLI_FLAGS_H_

#include <string>
#include <string_view>

#include "CLI/CLI.hpp"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/transport.h"

namespace rankwatch::cli {

inline constexpr std::string_view kDefaultAddress = "127.0.0.1:7486";

// CLI11 would pass over a bad value that came from a variable, so values are taken as text and
// checked afterwards. The variable of --stall-after is RANKWATCH_STALL_AFTER.
void AddFlag(CLI::App& command, const std::string& name, std::string& value, const char* type,
             const char* help);

// An empty address passes.
absl::Status CheckAddress(std::string_view flag, const std::string& address);
bool IsLoopback(const std::string& address);

// Takes a number of seconds, or of days as in 30d, too.
absl::Status ParseTime(std::string_view flag, const std::string& text, bool may_be_zero,
                       absl::Duration& time);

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

// 128 random bits, as text.
std::string NewSecret();

// Empty if it is not set.
std::string Variable(const char* name);

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_FLAGS_H_
