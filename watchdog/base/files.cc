#include "watchdog/base/files.h"

#include <fcntl.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <random>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "google/protobuf/json/json.h"
#include "watchdog/base/descriptor.h"

namespace rankwatch {

absl::Status ReplaceFile(const std::filesystem::path& path, std::string_view content) {
  // Processes on several machines may be writing it.
  const std::string partial = absl::StrCat(path.string(), ".", std::random_device()(), ".partial");
  const int fd = open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  for (ssize_t written = 0; fd >= 0 && !content.empty(); content.remove_prefix(written)) {
    written = write(fd, content.data(), content.size());
    if (written < 0) break;
  }
  const bool closed = fd >= 0 && close(fd) == 0;
  if (closed && content.empty() && rename(partial.c_str(), path.c_str()) == 0)
    return absl::OkStatus();
  const absl::Status error = absl::ErrnoToStatus(errno, "cannot write " + path.string());
  unlink(partial.c_str());
  return error;
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_bytes) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string content;
  for (char bytes[4096]; file.valid();) {
    const ssize_t count =
        read(file.get(), bytes, std::min(sizeof bytes, max_bytes - content.size()));
    if (count == 0) return content;
    if (count < 0) break;
    content.append(bytes, count);
  }
  return absl::ErrnoToStatus(errno, "cannot read " + path.string());
}

absl::Status CannotUse(const std::filesystem::path& path, const absl::Status& why) {
  return {why.code(), absl::StrCat("cannot use ", path.string(), ": ", why.message())};
}

std::string ProcFile(pid_t pid, std::string_view name) {
  return ReadFile(absl::StrCat("/proc/", pid, "/", name)).value_or("");
}

std::string ToJson(const google::protobuf::Message& message) {
  std::string json;
  // Only a well-known type with a value that JSON lacks can fail.
  google::protobuf::json::MessageToJsonString(message, &json,
                                              {.add_whitespace = true,
                                               .always_print_fields_with_no_presence = true,
                                               .preserve_proto_field_names = true})
      .IgnoreError();
  return json;
}

absl::Status FromJson(std::string_view json, google::protobuf::Message& message) {
  return google::protobuf::json::JsonStringToMessage(json, &message,
                                                     {.ignore_unknown_fields = true});
}

std::string SafeName(std::string_view label) {
  std::string name;
  for (const char c : label.substr(0, 64)) name += absl::ascii_isalnum(c) || c == '-' ? c : '_';
  return name;
}

std::string DatedName(std::string_view label) {
  return absl::FormatTime("%Y%m%d-%H%M%S-", absl::Now(), absl::LocalTimeZone()) + SafeName(label);
}

}  // namespace rankwatch
