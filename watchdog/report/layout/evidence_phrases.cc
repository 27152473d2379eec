#include "watchdog/report/layout/evidence_phrases.h"

#include <map>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "watchdog/base/printable.h"
#include "watchdog/report/wording/phrases.h"

namespace rankwatch {

using proto::Place;
using proto::ThreadStack;

namespace {

std::string ObstaclePhrase(const proto::Obstacle& obstacle) {
  const auto named = [&](const char* unnamed, const char* lead) {
    return obstacle.name().empty() ? unnamed : lead + obstacle.name();
  };
  switch (obstacle.kind()) {
    case proto::Obstacle::TERMINAL:
      return "the terminal";
    case proto::Obstacle::LOCK_FILE:
      return "the lock file " + obstacle.name();
    case proto::Obstacle::LOCK:
      return "a lock";
    case proto::Obstacle::SOCKET:
      return named("a socket", "a socket to ");
    case proto::Obstacle::FILE:
      return absl::StrCat(obstacle.name(), obstacle.file_system().empty() ? "" : " on ",
                          obstacle.file_system());
    case proto::Obstacle::PIPE:
      return "a pipe";
    case proto::Obstacle::CHILD:
      return named("a child process", "its child process ");
    default:
      return "";
  }
}

}  // namespace

std::string WaitPhrase(const proto::ShownWait& wait) {
  if (wait.state() == proto::Wait::OVERTAKEN) {
    return absl::StrCat(RanksDo(wait.ranks(), "is", "are"), " still in ", NumberedCall(wait.call()),
                        ", which the other members have finished");
  }
  const bool presumed = wait.state() == proto::Wait::PRESUMED && !wait.absent().empty();
  std::string text =
      presumed ? RanksDo(wait.ranks(), "needs", "need") : RanksDo(wait.ranks(), "waits", "wait");
  if (!wait.absent().empty()) {
    absl::StrAppend(&text, presumed ? " " : " for ", RanksPhrase(wait.absent()));
  }
  if (!wait.not_started().empty()) {
    absl::StrAppend(&text, wait.absent().empty() ? "" : " and", " for the GPU of ",
                    RanksPhrase(wait.not_started()));
  }
  const proto::Operation operation = wait.call().signature().operation();
  if (operation == proto::CONNECT) return text + " to connect";
  constexpr std::string_view kInside[] = {"", "a GPU synchronisation", "a backward pass",
                                          "what may be a GPU synchronisation"};
  const bool in_call =
      wait.inside() == proto::ShownWait::CALL || !proto::ShownWait::Inside_IsValid(wait.inside());
  const bool has_key = wait.call().sequence() == 0 && !wait.call().key().empty();
  return absl::StrCat(text, " in ",
                      in_call ? NumberedCall(wait.call()) : std::string(kInside[wait.inside()]),
                      has_key ? ", at the key " + wait.call().key() : "");
}

std::string StackHeading(const proto::ShownStack& stack) {
  const ThreadStack& thread = stack.thread();
  const std::string process = absl::StrCat("process ", thread.pid());
  std::string who = stack.ranks().empty() ? process : RanksPhrase(stack.ranks());
  if (thread.in_child()) {
    who = stack.threads() == 1 ? absl::StrCat("a worker of ", who, " (", process, ")")
                               : absl::StrCat(stack.threads(), " workers of ", who);
  } else if (thread.tid() != thread.pid()) {
    absl::StrAppend(&who, ", thread ", thread.name());
  }
  if (thread.activity() == ThreadStack::UNKNOWN_ACTIVITY) return who + ":";
  const std::string obstacle = ObstaclePhrase(thread.waits_for());
  return absl::StrCat(who, ", ", ActivityPhrase(thread.activity()),
                      obstacle.empty() ? "" : ", waiting for ", obstacle, ":");
}

std::string NativePhrase(const proto::Site& frame) {
  if (frame.line() > 0 || frame.function().empty()) return SitePhrase(frame);
  return absl::StrCat(frame.object().substr(frame.object().rfind('/') + 1), " in ",
                      frame.function());
}

std::string StatePhrase(const Place& place, bool from_dumps) {
  if (from_dumps) return place.state() == Place::WAITING ? "waiting" : "waiting for no peer";
  std::string text = absl::AsciiStrToLower(Place::State_Name(place.state()));
  if (place.last_call().has_step()) absl::StrAppend(&text, " at step ", place.last_call().step());
  if (place.state() != Place::ENDED && place.idle_seconds() >= 1) {
    absl::StrAppend(&text, ", with no call for ", TimePhrase(place.idle_seconds()));
  }
  return text;
}

std::vector<std::string> RescuePhrases(const proto::Report& report) {
  std::map<std::pair<std::string, int64_t>, std::vector<const proto::Rescue*>> alike;
  for (const proto::Rescue& rescue : report.rescues())
    alike[{rescue.problem(), rescue.step()}].push_back(&rescue);
  std::vector<std::string> phrases;
  for (const auto& [outcome, rescues] : alike) {
    std::vector<int> ranks;
    for (const proto::Rescue* rescue : rescues) ranks.push_back(rescue->rank());
    const proto::Rescue& first = *rescues.front();
    phrases.push_back(Printable(
        first.path().empty()
            ? absl::StrCat(RanksPhrase(ranks), " saved no weights: ", first.problem())
            : absl::StrCat(RanksPhrase(ranks), " saved the weights of step ", first.step(), " in ",
                           first.path(), ranks.size() > 1 ? " and beside it" : "")));
  }
  return phrases;
}

}  // namespace rankwatch
