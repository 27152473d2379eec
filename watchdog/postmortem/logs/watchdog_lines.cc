#include "watchdog/postmortem/logs/watchdog_lines.h"

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "watchdog/wire/limits.h"
#include "watchdog/wire/sites.h"

namespace rankwatch::logs {
namespace {

constexpr int kLinesBetweenFrames = 4;
constexpr size_t kMaxGroupsPerRank = 16;

struct GroupLabel {
  std::string name;
  int rank = 0;
};

// Up to PyTorch 2.4 a group has only a number, which its members need not agree on.
std::optional<GroupLabel> GroupIn(std::string_view text) {
  static const Pattern kGroup(
      R"(\[PG (?:ID )?(\d{1,9})(?: PG GUID (\w{1,64}))? ?(?:\([^)]*\))? Rank (\d{1,6})\])");
  std::string number;
  GroupLabel group;
  if (!RE2::PartialMatch(text, kGroup, &number, &group.name, &group.rank)) return std::nullopt;
  if (group.name.empty()) group.name = number == kDefaultGroup ? number : "#" + number;
  return group;
}

// Where nothing has been counted yet, PyTorch prints -1, signed or not.
uint64_t Counted(std::string_view digits) {
  uint32_t number = 0;
  return absl::SimpleAtoi(digits, &number) ? number : 0;
}

proto::Signature SignatureOf(std::string_view name, std::string_view in, std::string_view out) {
  constexpr struct {
    std::string_view word;
    proto::Operation operation;
  } kOperations[] = {{"ALLREDUCE", proto::ALL_REDUCE},
                     {"REDUCE_SCATTER", proto::REDUCE_SCATTER},
                     {"REDUCE", proto::REDUCE},
                     {"ALLGATHER", proto::ALL_GATHER},
                     {"GATHER", proto::GATHER},
                     {"SCATTER", proto::SCATTER},
                     {"ALLTOALL", proto::ALL_TO_ALL},
                     {"BROADCAST", proto::BROADCAST},
                     {"BARRIER", proto::BARRIER},
                     {"SEND", proto::SEND},
                     {"RECV", proto::RECV}};
  proto::Signature signature;
  for (const auto& [word, operation] : kOperations) {
    if (!absl::StrContains(name, word)) continue;
    signature.set_operation(operation);
    break;
  }
  const proto::Operation operation = signature.operation();
  int64_t count = 0;
  const bool alike_everywhere =
      operation != proto::ALL_TO_ALL && operation != proto::GATHER && operation != proto::SCATTER;
  signature.set_sizes_unknown(
      !alike_everywhere ||
      !absl::SimpleAtoi(operation == proto::REDUCE_SCATTER ? out : in, &count) || count < 0);
  if (!signature.sizes_unknown()) signature.set_count(count);
  signature.set_peer(-1);
  return signature;
}

std::optional<Timeout> TimeoutIn(std::string_view text) {
  // A terminal may have wrapped the line anywhere.
  static const Pattern kOlder(
      R"(Rank (\d{1,6})\] Watchdog caught coll(?:[a-z ]*: WorkNCCL\((?:SeqNum=(\d+), )?)"
      R"(OpType=(\w+), (?:NumelIn=(-?\d+), NumelOut=(-?\d+),)?(?:[^)]*Timeout\(ms\)=(\d{1,12})\))?)?)");
  static const Pattern kRewritten(
      R"(\[rank=(\d{1,6})\]\[name=([^\]]{1,64})\] Operation timed out after (\d{1,12}) ms)");
  Timeout timeout;
  std::string_view sequence, name, in, out;
  std::optional<double> milliseconds;
  if (RE2::PartialMatch(text, kOlder, &timeout.group_rank, &sequence, &name, &in, &out,
                        &milliseconds)) {
    timeout.signature = SignatureOf(name, in, out);
    const proto::Operation operation = timeout.signature.operation();
    if (operation != proto::SEND && operation != proto::RECV &&
        operation != proto::UNKNOWN_OPERATION) {
      timeout.sequence = Counted(sequence);
    }
  } else if (!RE2::PartialMatch(text, kRewritten, &timeout.group_rank, &timeout.group,
                                &milliseconds)) {
    return std::nullopt;
  }
  timeout.seconds = milliseconds.value_or(0) / 1000;
  return timeout;
}

}  // namespace

bool WatchdogLines::Take(const Message& message, Attempt& attempt) {
  static const Pattern kStatus(
      R"(ast enqueued (?:NCCL )?work: (-?\d+),.* last completed (?:NCCL )?work: (-?\d+))"),
      kFailedWork(R"((?:at NCCL work|at work|sequence id): (\d+))");
  if (lines_to_wait_ > 0 && TakeFrame(message, attempt)) return true;
  if (absl::StrContains(message.text, "Stack trace of the failed collective:") &&
      message.writer.rank) {
    stack_of_ = *message.writer.rank;
    lines_to_wait_ = kLinesBetweenFrames;
    return true;
  }
  attempt.watchdog_stuck |= absl::StrContains(message.text, "watchdog got stuck");
  // These counts are of some earlier moment.
  if (absl::StrContains(message.text, "Work update periodically")) return true;
  const std::optional<Timeout> timeout = TimeoutIn(message.text);
  std::string_view enqueued, completed, failed;
  const bool has_status = RE2::PartialMatch(message.text, kStatus, &enqueued, &completed);
  if (!timeout && !has_status) return false;
  const std::optional<GroupLabel> group = GroupIn(message.text);
  if (!timeout && !group) return false;
  // The line of a C++ exception that ends a process has no label, and only repeats an earlier one.
  if (!message.writer.rank && message.text.starts_with("what():") && attempt.has_timeout())
    return true;
  const int rank = message.writer.rank.value_or(timeout ? timeout->group_rank : group->rank);
  if (rank >= kMaxRanks) return true;

  RankLog& log = attempt.ranks[rank];
  if (!log.timeout) log.timeout = timeout;
  if (!group) return true;
  if (has_status && log.groups.size() < kMaxGroupsPerRank) {
    log.groups.emplace(group->name,
                       GroupStatus{group->rank, Counted(enqueued), Counted(completed)});
  }
  RE2::PartialMatch(message.text, kFailedWork, &failed);
  const uint64_t sequence = timeout ? timeout->sequence : Counted(failed);
  if (!log.timeout && !failed.empty()) log.timeout = {.group_rank = group->rank};
  if (log.timeout && log.timeout->group.empty() && log.timeout->sequence == sequence &&
      log.timeout->group_rank == group->rank) {
    log.timeout->group = group->name;
  }
  return true;
}

bool WatchdogLines::TakeFrame(const Message& message, Attempt& attempt) {
  static const Pattern kFrame(R"(#\d+ (\S+) from (.+):(\d{1,8}))");
  std::string_view function, file;
  int line = 0;
  --lines_to_wait_;
  if (!RE2::FullMatch(message.text, kFrame, &function, &file, &line)) return false;
  lines_to_wait_ = kLinesBetweenFrames;
  proto::Site frame;
  frame.set_file(Quoted(file));
  frame.set_line(line);
  frame.set_function(Quoted(function));
  std::optional<Timeout>& timeout = attempt.ranks[stack_of_].timeout;
  if (timeout && timeout->site.line() == 0 && !InLibrary(frame)) timeout->site = frame;
  return true;
}

}  // namespace rankwatch::logs
