#include "watchdog/stacks/python_stacks.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "proto/printable.h"
#include "watchdog/child/child.h"

namespace rankwatch {
namespace {

using google::protobuf::Value;

constexpr absl::Duration kPySpyTime = absl::Seconds(8);
constexpr int kMaxFrames = 128;

const Value& Member(const Value& object, std::string_view name) {
  const auto& fields = object.struct_value().fields();
  const auto found = fields.find(name);
  return found == fields.end() ? Value::default_instance() : found->second;
}

int Number(const Value& value) {
  return static_cast<int>(std::clamp(value.number_value(), 0.0, 2e9));
}

}  // namespace

absl::StatusOr<std::vector<proto::ThreadStack>> ParsePythonStacks(std::string_view json) {
  google::protobuf::ListValue list;
  if (!google::protobuf::json::JsonStringToMessage(json, &list).ok()) {
    return absl::DataLossError(Printable(json.substr(0, std::min<size_t>(json.find('\n'), 120))));
  }
  std::vector<proto::ThreadStack> threads;
  for (const Value& entry : list.values()) {
    proto::ThreadStack& thread = threads.emplace_back();
    thread.set_tid(Number(Member(entry, "os_thread_id")));
    thread.set_name(Printable(Member(entry, "thread_name").string_value()));
    for (const Value& frame : Member(entry, "frames").list_value().values()) {
      const std::string& file = Member(frame, "filename").string_value();
      if (absl::StrContains(file, "/rankwatch/_hook/") || thread.python_size() == kMaxFrames)
        continue;
      proto::Site& site = *thread.add_python();
      site.set_file(Printable(file));
      site.set_line(Number(Member(frame, "line")));
      site.set_function(Printable(Member(frame, "name").string_value()));
    }
  }
  return threads;
}

absl::StatusOr<std::vector<proto::ThreadStack>> RunPySpy(const std::string& program, pid_t pid) {
  char* const no_variables[] = {nullptr};
  const absl::StatusOr<std::string> output =
      OutputOf({program, "dump", "--json", "--nonblocking", "--pid", absl::StrCat(pid)},
               no_variables, kPySpyTime);
  return output.ok() ? ParsePythonStacks(*output) : output.status();
}

}  // namespace rankwatch
