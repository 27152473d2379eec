#include "watchdog/report/layout/text.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "watchdog/base/printable.h"
#include "watchdog/report/layout/checks_text.h"
#include "watchdog/report/layout/evidence_phrases.h"
#include "watchdog/report/layout/evidence_text.h"
#include "watchdog/report/layout/page.h"
#include "watchdog/report/layout/places_text.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/wire/kinds.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr int kMaxColumns = 3;
constexpr int kMaxLocations = 4;
constexpr size_t kMaxCellWidth = 60;

bool StartsCharacter(char byte) { return (byte & 0xc0) != 0x80; }
size_t Width(std::string_view text) { return absl::c_count_if(text, StartsCharacter); }

std::string Clipped(std::string text) {
  if (Width(text) <= kMaxCellWidth) return text;
  size_t end = 0;
  for (size_t kept = 0; kept <= kMaxCellWidth - 3; ++end) kept += StartsCharacter(text[end]);
  return text.substr(0, end - 1) + "...";
}

void AddSites(const Finding& finding, int columns, Page& page) {
  const auto lines = [](const proto::Side& side) {
    std::string text = SitePhrase(LastCall(side).site()) + LastCall(side).site().via();
    for (const proto::Site& caller : side.callers()) text += SitePhrase(caller);
    return text;
  };
  std::vector<std::pair<const proto::Side*, std::vector<int>>> alike;
  for (int i = 0; i < columns; ++i) {
    const proto::Side& side = finding.sides(i);
    if (SitePhrase(LastCall(side).site()).empty()) continue;
    auto entry = absl::c_find_if(
        alike, [&](const auto& other) { return lines(*other.first) == lines(side); });
    if (entry == alike.end()) entry = alike.insert(entry, {&side, {}});
    entry->second.insert(entry->second.end(), side.ranks().begin(), side.ranks().end());
  }
  for (auto& [side, ranks] : alike) {
    absl::c_sort(ranks);
    AddSite(LastCall(*side).site(), "  ", alike.size() > 1 ? ", on " + RanksPhrase(ranks) : "",
            page);
    for (const proto::Site& caller : side->callers()) {
      page.Add("    from ", kDim).Add(SitePhrase(caller), kCyan).EndLine();
      if (!caller.code().empty()) page.Add("      ").Add(caller.code()).EndLine();
    }
  }
  page.EndParagraph();
}

void AddCalls(const Finding& finding, int columns, Page& page) {
  std::map<uint64_t, std::vector<std::string>> rows;
  std::vector<std::string> heading;
  std::vector<size_t> widths;
  for (int column = 0; column < columns; ++column) {
    heading.push_back(RanksPhrase(finding.sides(column).ranks()));
    widths.push_back(Width(heading.back()));
    for (const proto::ShownCall& call : finding.sides(column).calls()) {
      if (!call.has_signature()) continue;
      std::vector<std::string>& row = rows.try_emplace(call.sequence(), columns).first->second;
      row[column] = Clipped(Printable(CallPhrase(call)));
      widths.back() = std::max(widths.back(), Width(row[column]));
    }
  }
  if (rows.empty()) return;

  const uint64_t last = rows.rbegin()->first;
  const size_t margin = absl::StrCat("> #", last, "   ").size();
  const auto add_row = [&](const std::string& label, const auto& cells, bool differs, auto style) {
    page.Add(label, differs ? kRed : kDim).Add(std::string(margin - label.size(), ' '));
    for (int column = 0; column < columns; ++column) {
      const bool culprit = column > 0 || finding.basis() == Finding::ALL_INVOLVED;
      page.Add(cells[column], differs && culprit ? kRed : style)
          .Add(std::string(widths[column] + 4 - Width(cells[column]), ' '));
    }
    page.EndLine();
  };
  add_row("", heading, false, kBold);
  for (const auto& [sequence, cells] : rows) {
    add_row(absl::StrCat(sequence == last ? "> #" : "  #", sequence), cells, sequence == last,
            kPlain);
  }
  AddMore(finding.sides_size(), columns, "other call", page);
  page.EndParagraph();
}

void AddLocations(const Finding& finding, Page& page) {
  for (int i = 0; i < std::min(finding.culprit_locations_size(), kMaxLocations); ++i) {
    const proto::RankLocation& at = finding.culprit_locations(i);
    if (at.pid() == 0) continue;
    page.Add("  ").Add(LocationSentence(at), kDim).EndLine();
  }
}

}  // namespace

std::string RenderHeadline(const Finding& finding) {
  return absl::StrCat(finding.severity() == Finding::ERROR ? "error: " : "warning: ",
                      finding.summary(), " [", Finding::Kind_Name(finding.kind()), "]");
}

std::string RenderFinding(const Finding& finding, Colour colour) {
  Page page(colour);
  const bool error = finding.severity() == Finding::ERROR;
  page.Add(error ? "error: " : "warning: ", error ? kRed : kYellow).Add(finding.summary(), kBold);
  if (finding.resolved()) page.Add(" (resolved)", kGreen);
  page.Add(absl::StrCat(" [", Finding::Kind_Name(finding.kind()), "]"), kDim).EndLine().EndLine();

  const int columns = std::min(finding.sides_size(), kMaxColumns);
  AddSites(finding, columns, page);
  AddCalls(finding, columns, page);
  AddSite(finding.site(), "  ", "", page);
  page.EndParagraph();
  AddExits(finding, /*causes=*/true, page);
  AddWaits(finding, page);
  AddStacks(finding, page);
  AddTimes(finding.times(), page);
  AddExits(finding, /*causes=*/false, page);
  for (const std::string& sentence : finding.explanation()) {
    for (const std::string_view line : absl::StrSplit(sentence, '\n'))
      page.Add("  ").Add(line).EndLine();
  }
  AddLocations(finding, page);
  page.EndParagraph();
  AddFailedChecks(finding, page);

  std::string_view label = "fix: ";
  for (const std::string_view line : absl::StrSplit(finding.advice(), '\n')) {
    page.Add(std::exchange(label, "     "), kGreen).Add(line).EndLine();
  }
  const std::string_view retry = RetrySentence(finding);
  if (error && !retry.empty()) page.Add("     ").Add(retry, kDim).EndLine();
  return page.text();
}

std::string RenderTotals(const proto::Report& report) {
  std::string text = absl::StrCat("checked ", Count(report.operations_checked(), "call"), " on ",
                                  Count(report.ranks_seen(), "rank"));
  if (report.from_stacks() || (report.from_logs() && !report.from_dumps())) {
    text = absl::StrCat("checked the ", report.from_stacks() ? "stacks" : "output", " of ",
                        Count(report.ranks_seen(), "rank"));
  } else if (report.findings().empty() || !IsMismatch(report.findings(0))) {
    if (report.ranks_seen() > 0) absl::StrAppend(&text, " and found no mismatch");
  } else if (!report.from_dumps()) {
    absl::StrAppendFormat(&text, "; the finding came %.1f ms after the call",
                          report.findings(0).detection_ms());
  }
  if (report.replicas_agree()) absl::StrAppend(&text, "; the replicas' weights agree");
  if (!report.unchecked().empty()) {
    absl::StrAppend(&text, ". Not checked: ", absl::StrJoin(report.unchecked(), "; "));
  }
  return Printable(text);
}

std::string_view OutOfSight(const proto::Report& report) {
  if (report.from_stacks())
    return "Not in stacks: the calls' sizes, their order, and their groups.";
  if (report.from_logs() && !report.from_dumps()) {
    return "Not in a log: keys, steps, earlier calls, and where a rank was that did not time out.\n"
           "Next time, run the job under `rankwatch run`, or run `rankwatch inspect` while it "
           "hangs.";
  }
  return report.from_dumps()
             ? "Not in Flight Recorder's dumps: keys, steps, roots, reductions, and what a rank "
               "did between calls."
             : "Never in sight: CUDA graph replays, device-side and one-sided communication, and "
               "NCCL that is\nlinked statically or called through dlsym or ctypes.";
}

std::string RenderText(const proto::Report& report, Colour colour) {
  std::string text;
  for (const Finding& finding : report.findings()) {
    absl::StrAppend(&text, RenderFinding(finding, colour), "\n");
  }
  return text + RenderEnding(report, colour);
}

std::string RenderEnding(const proto::Report& report, Colour colour) {
  Page page(colour);
  for (const std::string& rescue : RescuePhrases(report))
    page.Add(Capitalised(rescue) + ".").EndLine();
  if (!report.rescues().empty()) page.EndParagraph();
  if (!report.cut_off().empty()) page.Add("The stop may have cut off:", kBold).EndLine();
  for (const std::string& path : report.cut_off()) page.Add("  ").Add(path).EndLine();
  if (!report.cut_off().empty()) page.EndParagraph();
  if (!report.ras().empty()) page.Add("NCCL's RAS service reported:", kBold).EndLine();
  for (const std::string& line : report.ras()) page.Add("  ").Add(line).EndLine();
  if (!report.ras().empty()) page.EndParagraph();
  if (!report.places().empty() &&
      (report.findings().empty() || report.findings(0).severity() != Finding::ERROR)) {
    page.Add("Where the ranks were at the end:", kBold).EndLine();
    AddPlaces(report.places(), 0, report.from_dumps(), page);
  }
  if (!report.stacks().empty()) {
    page.Add("No rank was seen to wait for another throughout. They were here:", kBold).EndLine();
    Finding evidence;
    *evidence.mutable_stacks() = report.stacks();
    AddStacks(evidence, page);
  }
  if (!report.times().empty()) page.Add("Mean time per step:", kBold).EndLine();
  AddTimes(report.times(), page);
  return absl::StrCat(
      page.text(), "Job ", Printable(report.job()),
      report.attempt() > 0 ? absl::StrCat(", after ", Count(report.attempt(), "restart")) : "",
      ": ", RenderTotals(report), ".\n", OutOfSight(report), "\n");
}

}  // namespace rankwatch
