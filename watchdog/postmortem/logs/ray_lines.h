// Reads what Ray Train prints about its workers. It catches their exceptions, so no exit is logged.

#ifndef WATCHDOG_POSTMORTEM_LOGS_RAY_LINES_H_
#define WATCHDOG_POSTMORTEM_LOGS_RAY_LINES_H_

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "watchdog/postmortem/logs/attempt.h"
#include "watchdog/postmortem/logs/message.h"

namespace rankwatch::logs {

class RayLines {
 public:
  static constexpr std::string_view kTelling =
      R"(Started training worker group|\) world_rank=|Error Snippet\]|worker health check failed|)"
      R"(The actor (died|is dead)|running low on memory|x across cluster)";

  // Whether workers start here in the place of some that failed.
  bool Restarts(const Message& message) const;

  // Returns the message with the rank that wrote it, or whose error it quotes.
  Message Take(Message message, Attempt& attempt);

 private:
  // Ray's quote of an error that one or more ranks had.
  struct Snippet {
    std::string labels;
    std::vector<int> ranks;
    bool traceback_is_due = true, of_lost_workers = false;
  };

  void StartSnippet(const Message& message, std::string_view ranks, Attempt& attempt);
  void TakeInSnippet(Message& message, Attempt& attempt);
  void FindWorker(Writer& writer) const;

  std::map<int, std::map<std::string, int>> ranks_;  // By pid and IP address.
  Snippet snippet_;
  bool failed_ = false;
};

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_RAY_LINES_H_
