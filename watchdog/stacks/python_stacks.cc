#include "watchdog/stacks/python_stacks.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "nlohmann/json.hpp"
#include "watchdog/base/child.h"
#include "watchdog/base/printable.h"

namespace rankwatch {
namespace {

using Json = nlohmann::json;

constexpr absl::Duration kPySpyTime = absl::Seconds(8);
constexpr int kMaxFrames = 128;

// py-spy gives null for what it does not know.
const Json& Member(const Json& object, const char* name) {
  static const Json kNull;
  return object.contains(name) ? object[name] : kNull;
}

int Number(const Json& value) {
  return value.is_number() ? static_cast<int>(std::clamp(value.get<double>(), 0.0, 2e9)) : 0;
}

std::string Text(const Json& value) {
  return value.is_string() ? Printable(value.get<std::string>()) : "";
}

}  // namespace

absl::StatusOr<std::vector<proto::ThreadStack>> ParsePythonStacks(std::string_view json) {
  const Json list = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!list.is_array()) {
    return absl::DataLossError(Printable(json.substr(0, std::min<size_t>(json.find('\n'), 120))));
  }
  std::vector<proto::ThreadStack> threads;
  for (const Json& entry : list) {
    proto::ThreadStack& thread = threads.emplace_back();
    thread.set_tid(Number(Member(entry, "os_thread_id")));
    thread.set_name(Text(Member(entry, "thread_name")));
    if (const std::string path = Text(Member(entry, "lock_file")); !path.empty()) {
      thread.mutable_waits_for()->set_kind(proto::Obstacle::LOCK_FILE);
      thread.mutable_waits_for()->set_name(path);
    }
    for (const Json& frame : Member(entry, "frames")) {
      const std::string file = Text(Member(frame, "filename"));
      if (absl::StrContains(file, "/rankwatch/_hook/") || thread.python_size() == kMaxFrames)
        continue;
      proto::Site& site = *thread.add_python();
      site.set_file(file);
      site.set_line(Number(Member(frame, "line")));
      site.set_function(Text(Member(frame, "name")));
    }
  }
  return threads;
}

absl::StatusOr<std::string> DumpWithPySpy(const std::string& program, pid_t pid, bool with_locals) {
  std::vector<std::string> words = {program,         "dump",  "--json",
                                    "--nonblocking", "--pid", absl::StrCat(pid)};
  // Each -l shows 128 more bytes of a value.
  if (with_locals) words.push_back("-" + std::string(32, 'l'));
  char* const no_variables[] = {nullptr};
  return OutputOf(words, no_variables, kPySpyTime);
}

absl::StatusOr<std::vector<proto::ThreadStack>> RunPySpy(const std::string& program, pid_t pid) {
  const absl::StatusOr<std::string> output = DumpWithPySpy(program, pid, /*with_locals=*/false);
  return output.ok() ? ParsePythonStacks(*output) : output.status();
}

}  // namespace rankwatch
