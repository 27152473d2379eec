#include "watchdog/stacks/python_stacks.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <unistd.h>

#include <csignal>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "google/protobuf/json/json.h"
#include "google/protobuf/struct.pb.h"
#include "proto/printable.h"

namespace rankwatch {
namespace {

using google::protobuf::Value;

constexpr absl::Duration kPySpyTime = absl::Seconds(8);
constexpr size_t kMaxOutputBytes = size_t{4} << 20;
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
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "no pipe for py-spy");
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
  const std::string number = absl::StrCat(pid);
  const char* const words[] = {"py-spy", "dump",         "--json", "--nonblocking",
                               "--pid",  number.c_str(), nullptr};
  char* const no_variables[] = {nullptr};
  pid_t spy = 0;  // The agent reaps it, with its other children.
  const int error = posix_spawn(&spy, program.c_str(), &actions, nullptr,
                                const_cast<char* const*>(words), no_variables);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string output;
  bool ended = error != 0;
  const absl::Time deadline = absl::Now() + kPySpyTime;
  for (pollfd ready = {ends[0], POLLIN}; !ended && absl::Now() < deadline;) {
    char bytes[4096];
    if (poll(&ready, 1, 100) <= 0) continue;
    const ssize_t count = read(ends[0], bytes, sizeof bytes);
    ended = count <= 0;
    if (!ended && output.size() < kMaxOutputBytes) output.append(bytes, count);
  }
  close(ends[0]);
  if (error != 0) return absl::ErrnoToStatus(error, "cannot run py-spy");
  if (ended) return ParsePythonStacks(output);
  kill(spy, SIGKILL);
  return absl::DeadlineExceededError("py-spy did not answer");
}

}  // namespace rankwatch
