#include "watchdog/postmortem/logs/reader.h"

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/postmortem/logs/launcher_lines.h"
#include "watchdog/postmortem/logs/message.h"
#include "watchdog/postmortem/logs/ray_lines.h"
#include "watchdog/postmortem/logs/tracebacks.h"
#include "watchdog/postmortem/logs/watchdog_lines.h"

namespace rankwatch::logs {
namespace {

bool SaysNothing(const Attempt& attempt) {
  return attempt.ranks.empty() && attempt.unranked.empty() && !attempt.failed_local_rank &&
         attempt.tasks_killed.empty();
}

// Nothing need say where an attempt starts. So the log is cut into parts at each failure that a
// launcher sees, and a part belongs to the attempt before it unless that has had the same end.
class Reader {
 public:
  // Returns whether the next line may matter, whatever it has.
  bool TakeLine(std::string_view line) {
    ForEachMessage(line, [&](const Message& message) { Take(message); });
    return watchdog_.expects_more() || tracebacks_.expects_more();
  }

  Attempts Finish() && {
    EndPart();
    EndPart();
    return std::move(attempts_);
  }

 private:
  void Take(const Message& message) {
    const LauncherLines::Says says = ray_.Restarts(message)
                                         ? LauncherLines::Says::kRestart
                                         : launcher_.Take(message, part_, ended_ ? *ended_ : part_);
    if (says != LauncherLines::Says::kMore) EndPart();
    if (says == LauncherLines::Says::kRestart) {
      EndPart();
      restarted_ = true;
    }
    const Message ranked = ray_.Take(message, part_);
    const bool of_watchdog = watchdog_.Take(message, part_);
    if (!of_watchdog || tracebacks_.expects_more())
      tracebacks_.Take(ranked, launcher_.named(message.writer), part_);
  }

  // The part that has ended is kept apart for its launcher's summary, which comes later.
  void EndPart() {
    std::optional<Attempt> part = std::exchange(ended_, std::exchange(part_, {}));
    if (!part) return;
    Attempt& last = attempts_.last;
    const bool again = absl::c_any_of(
        part->launchers, [&](const std::string& each) { return last.launchers.contains(each); });
    if (!SaysNothing(*part) && (std::exchange(restarted_, false) || attempts_.count == 0 || again ||
                                last.Contradicts(*part))) {
      if (++attempts_.count == 2) attempts_.first = last;
      if (attempts_.count >= 2) last = {};
    }
    last.Merge(*std::move(part));
  }

  WatchdogLines watchdog_;
  Tracebacks tracebacks_;
  LauncherLines launcher_;
  RayLines ray_;
  Attempt part_;
  std::optional<Attempt> ended_;
  bool restarted_ = false;
  Attempts attempts_;
};

}  // namespace

absl::StatusOr<Attempts> ReadLog(Bytes bytes) {
  static const Pattern kTelling(absl::StrCat(WatchdogLines::kTelling, "|", Tracebacks::kTelling,
                                             "|", LauncherLines::kTelling, "|",
                                             RayLines::kTelling));
  Reader reader;
  absl::Status status = ForEachLine(std::move(bytes), kTelling,
                                    [&](std::string_view line) { return reader.TakeLine(line); });
  if (!status.ok()) return status;
  return std::move(reader).Finish();
}

}  // namespace rankwatch::logs
