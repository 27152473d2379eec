// Reads what the watchdogs of PyTorch's NCCL backends print.

#ifndef WATCHDOG_POSTMORTEM_LOGS_WATCHDOG_LINES_H_
#define WATCHDOG_POSTMORTEM_LOGS_WATCHDOG_LINES_H_

#include <string_view>

#include "watchdog/postmortem/logs/attempt.h"
#include "watchdog/postmortem/logs/message.h"

namespace rankwatch::logs {

class WatchdogLines {
 public:
  // Matches each line that it needs, but for those that it asks for with `expects_more`.
  static constexpr std::string_view kTelling =
      R"(Watchdog caught|watchdog got stuck|ast enqueued|Operation timed out after|of the failed collective:)";

  // Returns whether the message was one of a watchdog's.
  bool Take(const Message& message, Attempt& attempt);

  bool expects_more() const { return lines_to_wait_ > 0; }

 private:
  bool TakeFrame(const Message& message, Attempt& attempt);

  // The stack of a call that timed out follows its heading, with no label on its lines.
  int stack_of_ = 0, lines_to_wait_ = 0;
};

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_WATCHDOG_LINES_H_
