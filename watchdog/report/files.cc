#include "watchdog/report/files.h"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <string>
#include <system_error>

#include "absl/strings/str_cat.h"
#include "google/protobuf/json/json.h"
#include "watchdog/report/text.h"

namespace rankwatch {
namespace {

absl::Status Replace(const std::filesystem::path& path, const std::string& content) {
  const std::string partial = absl::StrCat(path.string(), ".", getpid(), ".partial");
  std::ofstream file(partial, std::ios::binary);
  file << content;
  file.close();
  if (file && rename(partial.c_str(), path.c_str()) == 0) return absl::OkStatus();
  const absl::Status error = absl::ErrnoToStatus(errno, "cannot write " + path.string());
  unlink(partial.c_str());
  return error;
}

}  // namespace

absl::Status WriteReportFiles(const proto::Report& report, const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot create " + folder.string());

  std::string json;
  absl::Status status =
      google::protobuf::json::MessageToJsonString(report, &json,
                                                  {.add_whitespace = true,
                                                   .always_print_fields_with_no_presence = true,
                                                   .preserve_proto_field_names = true});
  if (status.ok()) status = Replace(folder / "report.json", json);
  status.Update(Replace(folder / "report.txt", RenderText(report, Colour::kOff)));
  return status;
}

}  // namespace rankwatch
