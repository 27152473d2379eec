#include "watchdog/doctor/machine.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "watchdog/base/files.h"

namespace rankwatch::doctor {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMaxFileBytes = size_t{1} << 20;

}  // namespace

std::string Bytes(const fs::path& file) {
  // A setting could name a pipe or a device.
  if (std::error_code error; !fs::is_regular_file(file, error)) return "";
  return ReadFile(file, kMaxFileBytes).value_or("");
}

Machine::Machine(fs::path root, std::string_view variables) : root_(std::move(root)) {
  AddVariables(variables, '\0');
  const std::string own = Variable("NCCL_CONF_FILE");
  AddVariables(Bytes(own.empty() ? Path(Variable("HOME") + "/.nccl.conf") : fs::path(own)), '\n');
  AddVariables(Bytes(Path("/etc/nccl.conf")), '\n');
}

Machine Machine::Of(pid_t pid, fs::path root) {
  return {std::move(root), Bytes(absl::StrCat("/proc/", pid, "/environ"))};
}

// The first value of a name stands.
void Machine::AddVariables(std::string_view text, char separator) {
  for (const std::string_view line : absl::StrSplit(text, separator)) {
    const size_t sign = line.find('=');
    if (sign == std::string_view::npos) continue;
    variables_.emplace(line.substr(0, sign), absl::StripSuffix(line.substr(sign + 1), "\r"));
  }
}

fs::path Machine::Path(const fs::path& path) const { return root_ / path.relative_path(); }

bool Machine::Has(const fs::path& path) const {
  std::error_code error;
  return fs::exists(Path(path), error);
}

std::vector<std::string> Machine::List(const fs::path& folder) const {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(Path(folder), error); entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::string Machine::Text(const fs::path& file) const {
  return std::string(absl::StripAsciiWhitespace(Bytes(Path(file))));
}

std::string Machine::Variable(const std::string& name) const {
  const auto found = variables_.find(name);
  return found == variables_.end() ? "" : found->second;
}

}  // namespace rankwatch::doctor
