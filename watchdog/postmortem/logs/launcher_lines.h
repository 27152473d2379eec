// Reads what torchrun, torch.multiprocessing and Slurm print when a job's processes end.

#ifndef WATCHDOG_POSTMORTEM_LOGS_LAUNCHER_LINES_H_
#define WATCHDOG_POSTMORTEM_LOGS_LAUNCHER_LINES_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "watchdog/postmortem/logs/attempt.h"
#include "watchdog/postmortem/logs/message.h"

namespace rankwatch::logs {

class LauncherLines {
 public:
  static constexpr std::string_view kTelling =
      R"(local_rank: |closing signal|Root Cause \(|host +: |exitcode +: |will restart worker group|)"
      R"(terminated with (signal|exit code)|srun: error|CANCELLED AT|death signal)";

  enum class Says { kMore, kWorkerFailed, kRestart };

  // A summary is of the last failure, so it goes to `failed`.
  Says Take(const Message& message, Attempt& attempt, Attempt& failed);

  // The rank whose entry in a summary this writer is at.
  std::optional<int> named(const Writer& writer) const;

 private:
  struct Summary {
    bool root_cause = false;
    std::string host;
    std::optional<int> rank;
  };

  bool TakeSummary(const Message& message, Attempt& failed);

  std::map<std::string, Summary> summaries_;  // By the writer's labels.
};

}  // namespace rankwatch::logs

#endif  // WATCHDOG_POSTMORTEM_LOGS_LAUNCHER_LINES_H_
