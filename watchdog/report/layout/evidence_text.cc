#include "watchdog/report/layout/evidence_text.h"

#include <algorithm>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "watchdog/report/layout/evidence_phrases.h"
#include "watchdog/wire/sites.h"

namespace rankwatch {
namespace {

using proto::ThreadStack;

constexpr int kMaxWaits = 8, kMaxExits = 4, kMaxStacks = 8, kMaxTimes = 16;
constexpr int kMaxFrames = 12, kMaxFramesUnderPython = 5, kInnerFrames = 2;
constexpr size_t kMaxExceptionBytes = 160;

bool InInterpreter(const proto::Site& frame) {
  const std::string_view object = frame.object();
  return absl::StrContains(object.substr(object.rfind('/') + 1), "python");
}

void AddFrames(const ThreadStack& thread, Page& page) {
  const int native_limit = thread.python().empty() ? kMaxFrames : kMaxFramesUnderPython;
  for (int i = 0; i < std::min(thread.native_size(), native_limit); ++i) {
    const proto::Site& frame = thread.native(i);
    const bool python_follows = !thread.python().empty();
    if (frame.function().starts_with("__libc_start") || frame.function() == "start_thread") break;
    const bool own =
        frame.line() > 0 && !python_follows && !absl::StrContains(frame.object(), "/libc.so");
    page.Add("      ").Add(NativePhrase(frame), own ? kCyan : kDim).EndLine();
    if (frame.function() == "main" || (python_follows && InInterpreter(frame))) break;
  }
  int shown = 0, folded = 0;
  const auto fold = [&] {
    if (folded == 0) return;
    page.Add("      ").Add(absl::StrCat("(", Count(std::exchange(folded, 0), "frame"), ")"), kDim);
    page.EndLine();
  };
  for (const proto::Site& frame : thread.python()) {
    if (shown >= kMaxFrames || (shown >= kInnerFrames && InLibrary(frame))) {
      ++folded;
      continue;
    }
    fold();
    page.Add("      ").Add(SitePhrase(frame), InLibrary(frame) ? kDim : kCyan).EndLine();
    if (!frame.code().empty()) page.Add("          ").Add(frame.code()).EndLine();
    ++shown;
  }
  fold();
}

}  // namespace

void AddWaits(const proto::Finding& finding, Page& page) {
  for (int i = 0; i < std::min(finding.waits_size(), kMaxWaits); ++i) {
    const proto::Site& site = finding.waits(i).call().site();
    page.Add("  ").Add(WaitPhrase(finding.waits(i))).EndLine();
    const bool next_is_there = i + 1 < std::min(finding.waits_size(), kMaxWaits) &&
                               finding.waits(i + 1).call().site().id() == site.id();
    if (!next_is_there) AddSite(site, "      ", "", page);
  }
  AddMore(finding.waits_size(), kMaxWaits, "other wait", page);
  page.EndParagraph();
}

void AddExits(const proto::Finding& finding, bool causes, Page& page) {
  int count = 0;
  for (const proto::ShownExit& exit : finding.exits()) {
    if (exit.cause() != causes || ++count > kMaxExits) continue;
    std::string text = absl::StrCat(WhoEnded(exit), " ", EndPhrase(exit));
    if (!causes && text.size() > kMaxExceptionBytes) {
      text = text.substr(0, text.rfind(' ', kMaxExceptionBytes)) + " ...";
    }
    const bool culprit = !causes && absl::c_binary_search(finding.culprits(), exit.ranks(0));
    page.Add(causes || culprit ? "  " : "  then ").Add(text, causes ? kPlain : kDim).EndLine();
    if (causes) AddSite(exit.site(), "      ", "", page);
  }
  AddMore(count, kMaxExits, "other exit", page);
  page.EndParagraph();
}

void AddStacks(const proto::Finding& finding, Page& page) {
  for (int i = 0; i < std::min(finding.stacks_size(), kMaxStacks); ++i) {
    page.Add("  ").Add(StackHeading(finding.stacks(i)), kBold).EndLine();
    AddFrames(finding.stacks(i).thread(), page);
  }
  AddMore(finding.stacks_size(), kMaxStacks, "other stack", page);
  for (const std::string& problem : finding.stack_problems()) {
    page.Add("  ").Add(absl::StrCat("Not read: ", problem, "."), kDim).EndLine();
  }
  page.EndParagraph();
}

void AddTimes(const google::protobuf::RepeatedPtrField<proto::TimeSplit>& times, Page& page) {
  if (times.empty()) return;
  page.Add(absl::StrFormat("  %-10s%14s%14s%14s", "", "data loading", "compute", "waiting"), kBold)
      .EndLine();
  for (int i = 0; i < times.size(); ++i) {
    // A finding's last row is the peer that the others are measured against.
    if (i >= kMaxTimes - 1 && i + 1 < times.size()) continue;
    page.Add(absl::StrFormat("  rank %-5d%11.1f ms%11.1f ms%11.1f ms", times[i].rank(),
                             times[i].loading_ms(), times[i].compute_ms(), times[i].waiting_ms()))
        .EndLine();
  }
  AddMore(times.size(), kMaxTimes, "other rank", page);
  page.EndParagraph();
}

}  // namespace rankwatch
