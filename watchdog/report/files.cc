#include "watchdog/report/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <random>
#include <system_error>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "google/protobuf/json/json.h"
#include "watchdog/report/html.h"
#include "watchdog/report/markdown.h"
#include "watchdog/report/text.h"

namespace rankwatch {
namespace {

struct Form {
  OwnFile file;
  std::string (*render)(const proto::Report&);
};

constexpr Form kForms[] = {
    {kReportJson, [](const proto::Report& report) { return ToJson(report); }},
    {kReportText, [](const proto::Report& report) { return RenderText(report, Colour::kOff); }},
    {{"report.html", {"<title>rankwatch: "}}, RenderHtml},
    {{"report.md", {"### rankwatch ", "<summary>What was checked</summary>"}}, RenderMarkdown},
};

}  // namespace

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

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  std::error_code error;
  std::ifstream file(path, std::ios::binary);
  if (!file || std::filesystem::is_directory(path, error)) {
    return absl::ErrnoToStatus(file ? EISDIR : errno, "cannot read " + path.string());
  }
  return std::string(std::istreambuf_iterator<char>(file), {});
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

absl::Status WriteReportFiles(const proto::Report& report, const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot create " + folder.string());
  absl::Status status;
  for (const Form& form : kForms) {
    const absl::StatusOr<std::filesystem::path> path = form.file.PathIn(folder);
    status.Update(path.ok() ? ReplaceFile(*path, form.render(report)) : path.status());
  }
  return status;
}

std::vector<OwnFile> ReportFiles() {
  std::vector<OwnFile> files;
  for (const Form& form : kForms) files.push_back(form.file);
  return files;
}

absl::StatusOr<proto::Report> ReadReport(const std::filesystem::path& folder) {
  const absl::StatusOr<std::filesystem::path> path = kReportJson.PathIn(folder);
  const absl::StatusOr<std::string> json = path.ok() ? ReadFile(*path) : path.status();
  if (!json.ok()) return json.status();
  proto::Report report;
  if (FromJson(*json, report).ok()) return report;
  return absl::DataLossError(path->string() + " is not a rankwatch report");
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
