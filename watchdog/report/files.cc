#include "watchdog/report/files.h"

#include <filesystem>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "watchdog/base/files.h"
#include "watchdog/report/layout/html.h"
#include "watchdog/report/layout/markdown.h"
#include "watchdog/report/layout/text.h"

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

}  // namespace rankwatch
