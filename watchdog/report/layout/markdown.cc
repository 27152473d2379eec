#include "watchdog/report/layout/markdown.h"

#include <algorithm>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "watchdog/report/layout/text.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {
namespace {

// GitHub takes 65,536 characters.
constexpr size_t kMaxBytes = 40'000;

// Everything that holds the user's text goes in one of these. Anywhere else, even escaped text
// could become a link or mention somebody.
std::string Fenced(std::string_view text) {
  size_t longest = 2, run = 0;
  for (const char c : text) longest = std::max(longest, run = c == '`' ? run + 1 : 0);
  const std::string fence(longest + 1, '`');
  return absl::StrCat(fence, "text\n", text, fence, "\n\n");
}

}  // namespace

std::string RenderMarkdown(const proto::Report& report) {
  std::string text = !report.findings().empty() ? ""
                     : report.ranks_seen() == 0 ? "### rankwatch saw no rank\n\n"
                                                : "### rankwatch found nothing wrong\n\n";
  int left_out = 0;
  for (const proto::Finding& finding : report.findings()) {
    if (text.size() > kMaxBytes) {
      ++left_out;
      continue;
    }
    absl::StrAppend(&text, "### rankwatch ",
                    finding.severity() == proto::Finding::ERROR ? "error" : "warning", ": `",
                    proto::Finding::Kind_Name(finding.kind()), "`",
                    finding.culprits().empty() ? "" : ", " + RanksPhrase(finding.culprits()),
                    AtStep(finding), "\n\n", Fenced(RenderFinding(finding, Colour::kOff)));
  }
  if (left_out > 0) absl::StrAppend(&text, "And ", Count(left_out, "other finding"), ".\n\n");
  absl::StrAppend(&text, "<details><summary>What was checked</summary>\n\n",
                  Fenced(RenderEnding(report, Colour::kOff)), "</details>\n");
  return text;
}

}  // namespace rankwatch
