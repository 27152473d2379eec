#include "watchdog/postmortem/logs/ray_lines.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "absl/strings/match.h"
#include "watchdog/postmortem/logs/tracebacks.h"
#include "watchdog/wire/limits.h"

namespace rankwatch::logs {
namespace {

const Pattern& Started() {
  static const Pattern kStarted(R"(Started training worker group of size (\d{1,6}))");
  return kStarted;
}

}  // namespace

bool RayLines::Restarts(const Message& message) const {
  return failed_ && RE2::PartialMatch(message.text, Started());
}

Message RayLines::Take(Message message, Attempt& attempt) {
  static const Pattern kWorker(R"(- \(ip=(\S{1,64}), pid=(\d{1,9})\) world_rank=(\d{1,6}),)"),
      kSnippet(R"(\[Rank ([\d,]+) Error Snippet\]:)"),
      kRepeated(R"((?:Watchdog|timed out|enqueued|Error).*\[repeated \d+x across cluster)");
  std::string_view words;
  int pid = 0, number = 0;
  attempt.lines_left_out |= RE2::PartialMatch(message.text, kRepeated);
  if (RE2::PartialMatch(message.text, Started(), &number)) {
    *this = {};
    attempt.size = std::min<int>(number, kMaxRanks);
  } else if (RE2::PartialMatch(message.text, kWorker, &words, &pid, &number)) {
    if (number < kMaxRanks && ranks_.size() < kMaxRanks) ranks_[pid][std::string(words)] = number;
  } else if (RE2::FullMatch(message.text, kSnippet, &words)) {
    StartSnippet(message, words, attempt);
  } else if (!snippet_.ranks.empty() && message.writer.labels == snippet_.labels) {
    TakeInSnippet(message, attempt);
  } else {
    FindWorker(message.writer);
  }
  return message;
}

void RayLines::StartSnippet(const Message& message, std::string_view ranks, Attempt& attempt) {
  static const Pattern kRank(R"((\d{1,6})(?:,|$))");
  failed_ = true;
  snippet_ = {.labels = message.writer.labels};
  for (int rank = 0; RE2::Consume(&ranks, kRank, &rank) && rank < kMaxRanks;) {
    snippet_.ranks.push_back(rank);
    attempt.ranks[rank].failed_like = snippet_.ranks.front();
  }
}

// Nothing marks a snippet's end, but a traceback that is not part of its chain is another's.
void RayLines::TakeInSnippet(Message& message, Attempt& attempt) {
  static const Pattern kDied(R"(The actor (?:died|is dead)|(running low on memory))");
  std::string_view of_memory;
  snippet_.of_lost_workers |= absl::StrContains(message.text, "worker health check failed");
  snippet_.traceback_is_due |= Tracebacks::Chains(message.text);
  if (Tracebacks::Starts(message.text) &&
      (!std::exchange(snippet_.traceback_is_due, false) || snippet_.of_lost_workers)) {
    snippet_ = {};
  } else if (!snippet_.of_lost_workers) {
    // Only the driver's copy is whole. The controller's lacks each line that a worker has printed.
    if (absl::StrContains(snippet_.labels, "TrainController")) return;
    message.writer.rank = snippet_.ranks.front();
    ++message.indent;  // As PyTorch's excepthook prints what nothing caught.
  } else if (RE2::PartialMatch(message.text, kDied, &of_memory)) {
    for (const int rank : std::exchange(snippet_.ranks, {})) {
      attempt.ranks[rank].exit.emplace().set_signal(of_memory.empty() ? 0 : SIGKILL);
      attempt.ranks[rank].seen_first = true;
    }
  }
}

// A label has no address if the worker is on the driver's machine.
void RayLines::FindWorker(Writer& writer) const {
  static const Pattern kLabel(R"(\(RayTrainWorker pid=(\d{1,9})(?:, ip=([^)]+))?\))");
  int pid = 0;
  std::string address;
  if (ranks_.empty() || !RE2::PartialMatch(writer.labels, kLabel, &pid, &address)) return;
  const auto alike = ranks_.find(pid);
  if (alike == ranks_.end()) return;
  const auto& workers = alike->second;
  const auto worker =
      address.empty() && workers.size() == 1 ? workers.begin() : workers.find(address);
  if (worker != workers.end()) writer.task = worker->second;
}

}  // namespace rankwatch::logs
