#include "tests/fuzz/outputs.h"

#include <string>

#include "absl/algorithm/container.h"
#include "absl/log/check.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "tests/fuzz/target.h"
#include "watchdog/report/layout/html.h"
#include "watchdog/report/layout/markdown.h"
#include "watchdog/report/layout/text.h"

namespace rankwatch::fuzz {

void CheckOutputs(const proto::Report& report, const Timeline& timeline) {
  const std::string page = RenderHtml(report);
  CHECK(!absl::StrContains(page, "<script"));
  CHECK_LT(page.size(), 5'000'000U);
  for (const std::string& text :
       {page, RenderText(report, Colour::kOff), RenderMarkdown(report), timeline.Json(report)}) {
    CHECK(absl::c_none_of(text, [](char c) { return absl::ascii_iscntrl(c) && c != '\n'; }))
        << text;
  }
  ++accepted;
}

}  // namespace rankwatch::fuzz
