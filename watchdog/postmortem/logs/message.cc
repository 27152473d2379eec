#include "watchdog/postmortem/logs/message.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "watchdog/base/printable.h"
#include "watchdog/wire/limits.h"

namespace rankwatch::logs {
namespace {

constexpr size_t kMaxQuotedBytes = 300, kMaxLabelsBytes = 200;

// Takes the launchers' labels off the start of the text.
Writer ReadLabels(std::string_view& text) {
  static const Pattern kLabel(
      R"((\xef\xbb\xbf|\d{4}-\d\d-\d\dT[\d:.+Z-]+ )|)"  // A byte order mark, or kubectl's time.
      R"(( *(\d{1,6}):(?: |$)|\[\d+,(\d{1,6})\]<std\w+>:|)"  // srun and mpirun.
      R"(\[(?:default|trainer)(\d{1,4})\]:|)"                // torchrun.
      R"(\([\w.<>]+ pid=\d+[^)]*\) ?|\[pod/[^\]]+\] ?|)"     // Ray and kubectl.
      R"([a-z\d.-]*\d[a-z\d.-]*: ))");                       // pdsh's host.
  Writer writer;
  std::string_view unwanted, label;
  std::optional<int> of_srun, of_mpirun, local_rank;
  while (writer.labels.size() < kMaxLabelsBytes &&
         RE2::Consume(&text, kLabel, &unwanted, &label, &of_srun, &of_mpirun, &local_rank)) {
    writer.labels += absl::StripAsciiWhitespace(label);
    if (!writer.task) writer.task = of_srun ? of_srun : of_mpirun;
    if (local_rank) writer.local_rank = local_rank;
  }
  if (writer.task >= kMaxRanks) writer.task.reset();
  return writer;
}

}  // namespace

void ForEachMessage(std::string_view line, absl::FunctionRef<void(const Message&)> take) {
  static const Pattern kColour(R"(\x1b\[[\d;?]*[A-Za-z])"), kRank(R"(\[rank(\d{1,6})\]:)");
  std::string plain;
  if (absl::StrContains(line, '\x1b')) {
    plain = line;
    RE2::GlobalReplace(&plain, kColour, "");
    line = plain;
  }
  Message message = {.writer = ReadLabels(line)};
  while (true) {
    std::string_view label[2];
    const bool more = kRank.Match(line, 0, line.size(), RE2::UNANCHORED, label, 2);
    const std::string_view text =
        line.substr(0, more ? label[0].data() - line.data() : line.size());
    message.text = absl::StripAsciiWhitespace(text);
    message.indent = static_cast<int>(message.text.data() - text.data());
    if (!message.text.empty()) take(message);
    if (!more) break;
    line.remove_prefix(text.size() + label[0].size());
    const int rank = std::stoi(std::string(label[1]));
    message.writer.rank = rank < kMaxRanks ? std::optional(rank) : std::nullopt;
  }
}

std::string Quoted(std::string_view text) {
  if (text.size() <= kMaxQuotedBytes) return Printable(text);
  size_t end = kMaxQuotedBytes;
  while (end > 0 && (text[end] & 0xc0) == 0x80) --end;
  return Printable(text.substr(0, end)) + " ...";
}

}  // namespace rankwatch::logs
