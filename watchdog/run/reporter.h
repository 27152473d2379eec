#ifndef WATCHDOG_RUN_REPORTER_H_
#define WATCHDOG_RUN_REPORTER_H_

#include <filesystem>
#include <set>
#include <string>
#include <tuple>

#include "absl/status/status.h"
#include "watchdog/agent/agent.h"
#include "watchdog/run/out_folder.h"

namespace rankwatch {

// Tells the user about one attempt, and keeps its report files up to date.
class Reporter final : public Agent::Observer {
 public:
  // `folder` says why, if `path` could not be entered.
  Reporter(std::filesystem::path path, absl::StatusOr<OutFolder>& folder)
      : path_(std::move(path)), folder_(folder) {}

  void Watching(int ranks_seen, int world_size) override;
  void Trouble(const std::string& message) override;

  // A job that is left running may hang for good, so the files are written now.
  void Found(const proto::Report& found) override { Tell(found, /*last=*/false); }
  void Stopping(const proto::Report& found) override { Write(found); }

  // `traced` says why the trace is missing or ends early, if so.
  void Finish(proto::Report report, const absl::Status& traced);

 private:
  // Returns the report with its wording.
  proto::Report Write(proto::Report report);
  void Tell(const proto::Report& found, bool last);

  const std::filesystem::path path_;
  absl::StatusOr<OutFolder>& folder_;
  std::set<std::tuple<uint64_t, proto::Finding::Kind, proto::Finding::Severity>> told_;
  std::set<uint64_t> told_resolved_;
  absl::Status written_;
};

}  // namespace rankwatch

#endif  // WATCHDOG_RUN_REPORTER_H_
