#ifndef WATCHDOG_RUN_INSTALLATION_H_
#define WATCHDOG_RUN_INSTALLATION_H_

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace rankwatch {

// The folder that holds this program's bin/ and lib/.
std::filesystem::path Prefix();

// The variables that make a command's processes load rankwatch, in addition to whatever they load
// already.
absl::StatusOr<std::map<std::string, std::string>> PreloadEnvironment();

}  // namespace rankwatch

#endif  // WATCHDOG_RUN_INSTALLATION_H_
