#ifndef WATCHDOG_AGENT_RESCUER_H_
#define WATCHDOG_AGENT_RESCUER_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/time/time.h"
#include "proto/report.pb.h"
#include "watchdog/agent/journals/journals.h"

namespace rankwatch {

// The agent's side of --rescue. The ranks choose among themselves who saves, and write the files.
class Rescuer {
 public:
  // `folder` is empty without the flag, and then this does nothing.
  Rescuer(std::filesystem::path folder, const Journals& journals)
      : folder_(std::move(folder)), journals_(journals) {}

  // Tells each rank from which step the findings put its weights in doubt. It is told at once,
  // since it may have to save when its launcher ends it.
  void PassOnDoubts(const proto::Report& report,
                    const std::set<proto::Finding::Kind>& stop_on) const;

  // Has the processes save, and calls `pause` until they have or `grace` is over. Returns why some
  // have not, by process.
  std::map<uint64_t, std::string> Save(const std::vector<uint64_t>& processes, absl::Duration grace,
                                       absl::FunctionRef<void()> pause) const;

  // Removes the claims and unfinished files of this agent's ranks that have ended. A replica that
  // waits for such a claim then saves instead.
  void CleanUp() const;

 private:
  const std::filesystem::path folder_;
  const Journals& journals_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_AGENT_RESCUER_H_
