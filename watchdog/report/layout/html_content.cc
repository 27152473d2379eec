#include "watchdog/report/layout/html_content.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "watchdog/base/printable.h"
#include "watchdog/report/layout/call_diff.h"
#include "watchdog/report/layout/checks_text.h"
#include "watchdog/report/layout/evidence_phrases.h"
#include "watchdog/report/layout/text.h"
#include "watchdog/report/layout/wait_drawing.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/wire/sites.h"

namespace rankwatch {
namespace {

using nlohmann::json;
using proto::Finding;

constexpr int kMaxSides = 4, kMaxFindingsInFull = 4;
constexpr size_t kMaxKeys = 100, kMaxFramesListed = 48, kMaxItems = 32;
constexpr size_t kMaxNameBytes = 200, kMaxSentenceBytes = 1000;

// The drawing's measures in pixels, of which the first is in the style sheet too.
constexpr int kRowHeight = 64, kArrowsWidth = 84;

std::string Text(std::string_view raw, size_t limit = kMaxNameBytes) {
  std::string text = Printable(raw);
  if (text.size() <= limit) return text;
  while ((text[limit] & 0xc0) == 0x80) --limit;
  return text.substr(0, limit) + "...";
}

template <typename Items, typename Show>
json List(const Items& items, Show show, size_t limit = kMaxItems) {
  json list = json::array();
  for (const auto& item : items) {
    if (list.size() < limit) list.push_back(show(item));
  }
  return list;
}

json FailedCheck(const proto::FailedCheck& failed) {
  return {{"text", Text(FailedCheckSentence(failed), kMaxSentenceBytes)},
          {"fix", Text(Capitalised(failed.check().fix()), kMaxSentenceBytes)}};
}

json Sites(const Finding& finding) {
  std::vector<const proto::Site*> sites = {&finding.site()};
  for (const proto::Side& side : finding.sides()) sites.push_back(&LastCall(side).site());
  for (const proto::Side& side : finding.sides()) {
    for (const proto::Site& caller : side.callers()) sites.push_back(&caller);
  }
  for (const proto::ShownExit& exit : finding.exits()) {
    if (exit.cause()) sites.push_back(&exit.site());
  }
  for (const proto::ShownWait& wait : finding.waits()) sites.push_back(&wait.call().site());
  std::set<std::string> seen = {""};
  std::erase_if(sites,
                [&](const proto::Site* site) { return !seen.insert(SitePhrase(*site)).second; });
  return List(
      sites,
      [](const proto::Site* site) {
        return json{{"place", Text(SitePhrase(*site))},
                    {"code", Text(site->code())},
                    {"via", Text(site->via())}};
      },
      6);
}

bool IsCulprit(const Finding& finding, const proto::Side& side) {
  return !side.ranks().empty() && absl::c_binary_search(finding.culprits(), side.ranks(0));
}

json CallTable(const Finding& finding, int sides) {
  const std::vector<DiffRow> rows = DiffCalls(finding, sides);
  // Past its last call, a side has skipped nothing.
  std::vector<const DiffRow*> last(sides);
  for (const DiffRow& row : rows) {
    for (int i = 0; i < sides; ++i) last[i] = row.calls[i] != nullptr ? &row : last[i];
  }
  bool diverged = false;
  return List(
      rows,
      [&](const DiffRow& row) {
        diverged |= row.first_divergence;
        json cells = json::array();
        for (int i = 0; i < sides; ++i) {
          const proto::ShownCall* call = row.calls[i];
          if (call == nullptr) {
            cells.push_back(
                {{"style", diverged && last[i] != nullptr && &row < last[i] ? "skipped" : "none"}});
            continue;
          }
          const bool differs = row.first_divergence ||
                               (diverged && absl::c_any_of(row.calls, [&](const auto& other) {
                                  const DiffRow* end = last[&other - row.calls.data()];
                                  return other == nullptr ? end != nullptr && &row < end
                                                          : CallPhrase(*other) != CallPhrase(*call);
                                }));
          cells.push_back({{"style", !differs                               ? "same"
                                     : IsCulprit(finding, finding.sides(i)) ? "wrong"
                                                                            : "right"},
                           {"number", call->sequence()},
                           {"text", Text(CallPhrase(*call))},
                           {"site", Text(SitePhrase(call->site()))}});
        }
        return json{{"first", row.first_divergence}, {"cells", cells}};
      },
      2 * kMaxItems);
}

json KeyTable(const Finding& finding, int sides) {
  std::vector<std::string_view> keys;
  std::set<std::string_view> seen;
  const auto add = [&](const auto& list, size_t limit) {
    for (const std::string& key : list) {
      if (keys.size() < limit && seen.insert(key).second) keys.push_back(key);
    }
  };
  for (int i = 0; i < sides; ++i) add(finding.sides(i).keys(), kMaxKeys / 2);
  add(finding.missing_keys(), kMaxKeys);
  return List(
      keys,
      [&](std::string_view key) {
        json places = json::array();
        for (int i = 0; i < sides; ++i) {
          const auto& own = finding.sides(i).keys();
          const auto found = absl::c_find(own, key);
          places.push_back(own.empty() ? -1 : found == own.end() ? 0 : 1 + (found - own.begin()));
        }
        return json{{"name", Text(key)}, {"places", places}};
      },
      kMaxKeys);
}

json Drawing(const Finding& finding) {
  const WaitDrawing drawing = finding.waits().empty() ? WaitDrawing() : WaitDrawing::Of(finding);
  const auto box = [](const WaitDrawing::Box& box) {
    const std::string phrase = box.wait != nullptr ? WaitPhrase(*box.wait) : "";
    return json{{"ranks", RanksPhrase(box.ranks)},
                {"culprit", box.culprit},
                {"doing", box.wait != nullptr
                              ? Text(phrase.substr(RanksPhrase(box.wait->ranks()).size() + 1))
                          : box.culprit ? "awaited, and waiting for nobody"
                                        : "awaited"}};
  };
  const auto arrow = [](std::pair<int, int> ends) {
    const auto [from, to] = ends;
    const int start = from * kRowHeight + kRowHeight / 2 + 4,
              end = to * kRowHeight + kRowHeight / 2 - 12;
    const int bend =
        kArrowsWidth - std::min(100, 26 + 10 * std::abs(from - to) + (from < to ? 18 : 0));
    return absl::StrFormat("M%d %dC%d %d %d %d %d %d", kArrowsWidth, start, bend, start, bend, end,
                           kArrowsWidth - 3, end);
  };
  return {{"boxes", List(drawing.boxes, box)},
          {"arrows", List(drawing.arrows, arrow, 2 * kMaxItems)},
          {"width", kArrowsWidth},
          {"height", drawing.boxes.size() * kRowHeight},
          {"left_out", drawing.boxes_left_out}};
}

json Stack(const proto::ShownStack& stack) {
  const proto::ThreadStack& thread = stack.thread();
  json frames = List(
      thread.native(),
      [&](const proto::Site& frame) {
        return json{{"text", Text(NativePhrase(frame))},
                    {"own", frame.line() > 0 && thread.python().empty()}};
      },
      thread.python().empty() ? kMaxFramesListed : 5);
  for (json& frame : List(
           thread.python(),
           [](const proto::Site& frame) {
             const std::string code = frame.code().empty() ? "" : ": " + frame.code();
             return json{{"text", Text(SitePhrase(frame) + code)}, {"own", !InLibrary(frame)}};
           },
           kMaxFramesListed)) {
    frames.push_back(std::move(frame));
  }
  return {{"heading", Text(absl::StripSuffix(StackHeading(stack), ":"))}, {"frames", frames}};
}

json Times(const google::protobuf::RepeatedPtrField<proto::TimeSplit>& times) {
  const auto total = [](const proto::TimeSplit& time) {
    return time.loading_ms() + time.compute_ms() + time.waiting_ms();
  };
  double longest = 1e-9;
  for (const proto::TimeSplit& time : times) longest = std::max(longest, total(time));
  return List(
      times,
      [&](const proto::TimeSplit& time) {
        const auto part = [&](std::string_view style, double ms) {
          return json{{"style", style},
                      {"ms", absl::StrFormat("%.1f", ms)},
                      {"percent", absl::StrFormat("%.2f", 100 * ms / longest)}};
        };
        return json{{"rank", time.rank()},
                    {"parts",
                     {part("loading", time.loading_ms()), part("compute", time.compute_ms()),
                      part("waiting", time.waiting_ms())}}};
      },
      2 * kMaxItems);
}

json Content(const Finding& finding) {
  const int sides = std::min(finding.sides_size(), kMaxSides);
  std::vector<std::string> locations;
  for (const proto::RankLocation& at : finding.culprit_locations()) {
    if (at.pid() != 0 && locations.size() < kMaxSides)
      locations.push_back(Text(LocationSentence(at)));
  }
  const bool error = finding.severity() == Finding::ERROR;
  return {
      {"severity", error ? "error" : "warning"},
      {"kind", Finding::Kind_Name(finding.kind())},
      {"resolved", finding.resolved()},
      {"summary", Text(Capitalised(finding.summary()), kMaxSentenceBytes)},
      {"sites", Sites(finding)},
      {"explanation", List(finding.explanation(),
                           [](const std::string& sentence) {
                             return Text(absl::StrReplaceAll(sentence, {{"\n", " "}}),
                                         kMaxSentenceBytes);
                           })},
      {"advice", List(finding.advice_paragraphs(),
                      [&](const proto::Paragraph& paragraph) {
                        const bool first = &paragraph == &finding.advice_paragraphs(0);
                        return json{
                            {"code", paragraph.code()},
                            {"text", Text(first ? Capitalised(paragraph.text()) : paragraph.text(),
                                          kMaxSentenceBytes)}};
                      })},
      {"retry", error ? RetrySentence(finding) : ""},
      {"locations", locations},
      {"sides", List(
                    finding.sides(),
                    [&](const proto::Side& side) {
                      return json{{"ranks", RanksPhrase(side.ranks())},
                                  {"count", side.ranks_size()},
                                  {"culprit", IsCulprit(finding, side)}};
                    },
                    sides)},
      {"sides_left_out", finding.sides_size() - sides},
      {"calls", CallTable(finding, sides)},
      {"keys", KeyTable(finding, sides)},
      {"drawing", Drawing(finding)},
      {"exits", List(finding.exits(),
                     [](const proto::ShownExit& exit) {
                       return json{{"text", Text(absl::StrCat(WhoEnded(exit), " ", EndPhrase(exit)),
                                                 kMaxSentenceBytes)},
                                   {"cause", exit.cause()}};
                     })},
      {"stacks", List(finding.stacks(), Stack, kMaxItems / 2)},
      {"failed_checks", List(finding.failed_checks(), FailedCheck)},
      {"stack_problems",
       List(finding.stack_problems(), [](const std::string& text) { return Text(text); })},
  };
}

}  // namespace

json HtmlContent(const proto::Report& report) {
  int shown = 0;
  const json findings = List(report.findings(), [&](const Finding& finding) {
    if (++shown <= kMaxFindingsInFull) return Content(finding);
    Finding brief = finding;
    brief.clear_stacks();
    brief.clear_sides();
    return Content(brief);
  });
  // A straggler's recent steps say more than the mean over the job.
  const auto straggler = absl::c_find_if(
      report.findings(), [](const Finding& finding) { return !finding.times().empty(); });
  const bool recent = straggler != report.findings().end();
  const auto sentence = [](const std::string& text) {
    return Text(Capitalised(text), kMaxSentenceBytes);
  };
  return {
      {"job", Text(report.job())},
      {"attempt", report.attempt()},
      {"source", report.from_dumps()    ? "from Flight Recorder dumps"
                 : report.from_logs()   ? "from logs"
                 : report.from_stacks() ? "from stacks"
                 : report.stopped()     ? "stopped by rankwatch"
                                        : ""},
      {"ranks", report.ranks_seen() < report.world_size()
                    ? absl::StrCat(report.ranks_seen(), " of ", Count(report.world_size(), "rank"))
                    : Count(report.ranks_seen(), "rank")},
      {"checked", report.from_stacks() ? "stacks"
                  : report.from_logs() && !report.from_dumps()
                      ? "output"
                      : Count(report.operations_checked(), "call")},
      {"replicas_agree", report.replicas_agree()},
      {"blind", report.ranks_seen() == 0},
      {"findings", findings},
      {"times", Times(recent ? straggler->times() : report.times())},
      {"times_are_recent", recent},
      {"places", List(report.places(),
                      [&](const proto::Place& place) {
                        return json{
                            {"ranks", RanksPhrase(place.ranks())},
                            {"state", StatePhrase(place, report.from_dumps())},
                            {"call",
                             place.has_last_call() ? Text(NumberedCall(place.last_call())) : ""},
                            {"site", Text(SitePhrase(place.last_call().site()))}};
                      })},
      {"rescues", List(RescuePhrases(report), sentence)},
      {"cut_off", List(report.cut_off(), [](const std::string& path) { return Text(path); })},
      {"ras", List(
                  report.ras(), [](const std::string& line) { return Text(line); }, 4 * kMaxItems)},
      {"unchecked", List(report.unchecked(), sentence)},
      {"out_of_sight", OutOfSight(report)},
  };
}

}  // namespace rankwatch
