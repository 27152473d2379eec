#include "watchdog/postmortem/logs/launcher_lines.h"

#include <csignal>
#include <utility>

#include "absl/strings/match.h"
#include "watchdog/wire/limits.h"

namespace rankwatch::logs {
namespace {

constexpr size_t kMaxLaunchers = 32768;

// As Python gives a child's end.
proto::Exit ExitOf(int code) {
  proto::Exit exit;
  code < 0 ? exit.set_signal(-code) : exit.set_status(code);
  return exit;
}

int SignalNamed(std::string_view words) {
  static const std::map<std::string_view, int> kSignals = {{"SIGKILL", SIGKILL},
                                                           {"Killed", SIGKILL},
                                                           {"Out Of Memory", SIGKILL},
                                                           {"SIGSEGV", SIGSEGV},
                                                           {"Segmentation fault", SIGSEGV},
                                                           {"SIGBUS", SIGBUS},
                                                           {"Bus error", SIGBUS},
                                                           {"SIGABRT", SIGABRT},
                                                           {"SIGILL", SIGILL},
                                                           {"SIGFPE", SIGFPE}};
  const auto signal = kSignals.find(words);
  return signal == kSignals.end() ? SIGTERM : signal->second;
}

}  // namespace

LauncherLines::Says LauncherLines::Take(const Message& message, Attempt& attempt, Attempt& failed) {
  static const Pattern kFailed(
      R"((?:(\d+) \S+:\d+\] )?failed \(exitcode: (-?\d{1,3})\) local_rank: (\d{1,4}) \(pid: (\d{1,9})\))"),
      kClosing(R"(Sending process (\d{1,9}) closing signal)"),
      kSpawned(R"(process (\d{1,5}) terminated with (?:signal (\w+)|exit code (\d{1,3})))"),
      kTask(
          R"(srun: error: \S+ task (\d{1,5}): (Killed|Out Of Memory|Segmentation fault|Bus error))"),
      kFromOutside(R"((CANCELLED AT [^*]*[^* ]|Received \S+ death signal))");
  const std::string_view text = message.text;
  std::string_view words;
  std::optional<int> status;
  int code = 0, rank = 0, pid = 0;
  if (RE2::PartialMatch(text, kFailed, &words, &code, &rank, &pid)) {
    attempt.under_torchrun = true;
    attempt.failed_local_rank = {rank, ExitOf(code)};
    attempt.worker_pids.insert(pid);
    if (!words.empty()) attempt.launchers.insert(message.writer.labels + std::string(words));
    return Says::kWorkerFailed;
  }
  if (absl::StrContains(text, "will restart worker group")) return Says::kRestart;
  if (TakeSummary(message, failed)) return Says::kMore;
  if (RE2::PartialMatch(text, kClosing, &pid)) {
    attempt.under_torchrun = true;
    if (attempt.worker_pids.size() < kMaxRanks) attempt.worker_pids.insert(pid);
  } else if (RE2::PartialMatch(text, kSpawned, &rank, &words, &status)) {
    attempt.ranks[rank].exit = ExitOf(status ? *status : -SignalNamed(words));
    attempt.ranks[rank].seen_first = true;
  } else if (RE2::PartialMatch(text, kTask, &rank, &words)) {
    if (attempt.ended_by.empty()) attempt.tasks_killed.emplace(rank, ExitOf(-SignalNamed(words)));
  } else if (RE2::PartialMatch(text, kFromOutside, &words)) {
    if (attempt.ended_by.empty()) attempt.ended_by = Quoted(words);
  }
  return Says::kMore;
}

bool LauncherLines::TakeSummary(const Message& message, Attempt& failed) {
  static const Pattern kHost(R"(host +: (\S+))"),
      kRank(R"(rank +: (\d{1,6}) \(local_rank: (\d{1,4})\))"),
      kExit(R"(exitcode +: (-?\d{1,3}) \(pid: (\d{1,9})\).*)");
  if (summaries_.size() > kMaxLaunchers) summaries_.clear();
  const auto summary = [&]() -> Summary& { return summaries_[message.writer.labels]; };
  std::string_view host;
  int first = 0, second = 0;
  if (message.text.starts_with("Root Cause (first observed failure)")) {
    summary().root_cause = true;
  } else if (RE2::FullMatch(message.text, kHost, &host)) {
    summary().host = Quoted(host);
  } else if (RE2::FullMatch(message.text, kRank, &first, &second) && second <= first &&
             first < kMaxRanks) {
    summary().rank = first;
    failed.under_torchrun = true;
    failed.first_ranks.insert(first - second);
    failed.ranks[first].host = summary().host;
  } else if (RE2::FullMatch(message.text, kExit, &first, &second) && summary().rank) {
    RankLog& log = failed.ranks[*summary().rank];
    log.exit = ExitOf(first);
    log.pid = second;
    log.seen_first = std::exchange(summary().root_cause, false);
    failed.worker_pids.insert(second);
  } else {
    return false;
  }
  return true;
}

std::optional<int> LauncherLines::named(const Writer& writer) const {
  const auto summary = summaries_.find(writer.labels);
  return summary == summaries_.end() ? std::nullopt : summary->second.rank;
}

}  // namespace rankwatch::logs
