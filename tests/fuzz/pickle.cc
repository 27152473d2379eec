// The input is the dumps of one job, as pickles or JSON, with kNextRank between them.

#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/fuzz/outputs.h"
#include "tests/fuzz/target.h"
#include "watchdog/postmortem/dump_report.h"

constexpr std::string_view kNextRank = "NEXT RANK";

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  rankwatch::DumpFiles files;
  rankwatch::flight::Scratch scratch;
  int rank = 0;
  for (const std::string_view bytes :
       absl::StrSplit(std::string_view(reinterpret_cast<const char*>(data), size), kNextRank)) {
    auto dump = rankwatch::flight::ParseDump(bytes, scratch);
    if (dump.ok()) files.dumps.emplace_back(*std::move(dump)).file = absl::StrCat("/rank_", rank);
    ++rank;
  }
  if (files.dumps.empty()) return 0;
  rankwatch::Timeline timeline;
  const auto report = ReportOnDumps(std::move(files), &timeline, [](auto...) {});
  if (report.ok()) rankwatch::fuzz::CheckOutputs(*report, timeline);
  return 0;
}
