// Reads Python's tracebacks, of which several may be coming at once.

#ifndef WATCHDOG_POSTMORTEM_LOGS_TRACEBACKS_H_
#define WATCHDOG_POSTMORTEM_LOGS_TRACEBACKS_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "watchdog/postmortem/logs/attempt.h"
#include "watchdog/postmortem/logs/message.h"

namespace rankwatch::logs {

class Tracebacks {
 public:
  static constexpr std::string_view kTelling =
      R"(Traceback \(most recent call last\)|\]: +File "|\]: [\w.]+Error\b|-- Process \d+ terminated with|)"
      R"(Exception (in thread|ignored)|During handling of the above|The above exception was|)"
      R"(Error in training function|Output truncated\. See)";

  static bool Starts(std::string_view line);
  // Whether the line says that the next traceback, which it may start, belongs with the last.
  static bool Chains(std::string_view line);

  // `named` is the rank that a launcher has just named, whose traceback it may quote.
  void Take(const Message& message, std::optional<int> named, Attempt& attempt);

  bool expects_more() const { return !open_.empty(); }

 private:
  struct Open {
    Traceback traceback;
    int writers = 0;  // Of tracebacks with the same labels.
    bool mixed = false, harmless = false, chained = false, has_frames = false;
    bool code_follows = false, code_wanted = false;
    uint64_t last_line = 0;
  };

  static void Start(const Message& message, Open& open);
  static bool TakeFrame(const Message& message, Open& open);
  void Finish(std::string_view exception, const Open& open, Attempt& attempt);

  std::map<std::pair<std::optional<int>, std::string>, Open> open_;
  uint64_t lines_ = 0;
};

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_TRACEBACKS_H_
