#ifndef TOOLS_CLI_INSTALLATION_H_
#define TOOLS_CLI_INSTALLATION_H_

#include <filesystem>
#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace rankwatch::cli {

// The folder that holds this program's bin/ and lib/.
std::filesystem::path Prefix();

// The variables that make a command's processes load rankwatch, in addition to whatever they load
// already.
absl::StatusOr<std::map<std::string, std::string>> PreloadEnvironment();

}  // namespace rankwatch::cli

#endif  // TOOLS_CLI_INSTALLATION_H_
