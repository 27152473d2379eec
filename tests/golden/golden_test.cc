// Each .txt file here has the golden reports of one wording file. A golden report is a line with
// "###", its cause and perhaps a remark; a Report's facts in Protobuf's text format; a line "---";
// and the text that its finding must print as.

#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "watchdog/base/files.h"
#include "watchdog/report/layout/text.h"
#include "watchdog/report/wording/wording.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch {
namespace {

struct Golden {
  std::string title, cause, facts, text;
};

std::vector<Golden> ReadGoldens() {
  std::vector<Golden> goldens;
  for (const auto& file : std::filesystem::directory_iterator("tests/golden")) {
    if (file.path().extension() != ".txt") continue;
    const std::string content = ReadFile(file.path()).value();
    for (const std::string_view part : absl::StrSplit(content, "### ", absl::SkipEmpty())) {
      const auto [title, body] =
          std::pair<std::string, std::string>(absl::StrSplit(part, absl::MaxSplits('\n', 1)));
      const auto [facts, text] =
          std::pair<std::string, std::string>(absl::StrSplit(body, "\n---\n"));
      goldens.push_back({absl::StrCat(file.path().string(), ": ", title),
                         title.substr(0, title.find(',')), facts,
                         text.substr(0, text.find_last_not_of('\n') + 2)});
    }
  }
  return goldens;
}

proto::Report Explained(const Golden& golden) {
  proto::Report report;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(golden.facts, &report));
  Explain(report);
  return report;
}

TEST(Golden, FactsGiveTheirCauseAndText) {
  for (const Golden& golden : ReadGoldens()) {
    SCOPED_TRACE(golden.title);
    proto::Report report = Explained(golden);
    ASSERT_EQ(report.findings_size(), 1);
    EXPECT_EQ(report.findings(0).cause(), golden.cause);
    EXPECT_EQ(RenderFinding(report.findings(0), Colour::kOff), golden.text);

    const std::string once = report.SerializeAsString();
    Explain(report);
    EXPECT_EQ(report.SerializeAsString(), once);
  }
}

TEST(Golden, EveryKindAndRuleHasOneAndIsInTheManual) {
  std::set<std::string> shown;
  for (const Golden& golden : ReadGoldens()) {
    shown.insert({golden.cause, proto::Finding::Kind_Name(Explained(golden).findings(0).kind())});
  }
  std::vector<std::string> names;
  for (const KindTraits& traits : kKinds) names.push_back(proto::Finding::Kind_Name(traits.kind));
  for (const Wording& wording : Wordings()) {
    for (const Rule& rule : wording.rules) names.emplace_back(rule.cause);
  }
  const std::string manual =
      ReadFile("docs/findings.md").value() + ReadFile("docs/causes.md").value();
  for (const std::string& name : names) {
    EXPECT_TRUE(shown.contains(name)) << name << " has no golden report";
    EXPECT_TRUE(absl::StrContains(manual, "`" + name + "`")) << name << " is not in the manual";
  }
}

}  // namespace
}  // namespace rankwatch
