// What one process wrote, without what launchers and terminals have added to it.

#ifndef WATCHDOG_POSTMORTEM_LOGS_MESSAGE_H_
#define WATCHDOG_POSTMORTEM_LOGS_MESSAGE_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "re2/re2.h"

namespace rankwatch::logs {

struct Writer {
  std::optional<int> rank;        // As PyTorch labels its lines.
  std::optional<int> local_rank;  // As torchrun's --tee does.
  std::optional<int> task;        // As srun and mpirun do. A task may be a rank or a launcher.
  std::string labels;             // All but PyTorch's own, as they are written.
};

struct Message {
  Writer writer;
  std::string_view text;  // With no space at either end.
  int indent = 0;
};

// Ranks that write at once may have several messages on one line.
void ForEachMessage(std::string_view line, absl::FunctionRef<void(const Message&)> take);

// For bytes, since a log need not be valid text.
class Pattern : public RE2 {
 public:
  explicit Pattern(std::string_view pattern) : RE2(pattern, RE2::Latin1) {}
};

// The start of a log's text, fit for a report.
std::string Quoted(std::string_view text);

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_MESSAGE_H_
