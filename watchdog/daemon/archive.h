#ifndef WATCHDOG_DAEMON_ARCHIVE_H_
#define WATCHDOG_DAEMON_ARCHIVE_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "proto/report.pb.h"

namespace rankwatch {

// The folders under STATE/jobs, one for each job, with its report and the end of its traces.
class Archive {
 public:
  struct Retention {
    absl::Duration age = absl::Hours(30 * 24);
    uint64_t bytes = uint64_t{10} << 30;
  };

  static absl::StatusOr<Archive> Open(const std::filesystem::path& state, Retention retention);

  // For a job that is still running.
  absl::Status Update(uint64_t run, const proto::Report& report);
  absl::Status End(uint64_t run, const proto::Report& report,
                   const std::vector<std::string>& traces);

  // Removes ended jobs that are too old, then the oldest until the rest fit. Size alone never
  // removes the newest.
  void Prune();

 private:
  struct Kept {
    std::filesystem::file_time_type ended;
    std::string name;
    uint64_t bytes;
    auto operator<=>(const Kept&) const = default;
  };

  Archive(std::filesystem::path jobs, Retention retention)
      : jobs_(std::move(jobs)), retention_(retention) {}

  const std::string& NameOf(uint64_t run, const proto::Report& report);
  void Keep(const std::string& name);

  std::filesystem::path jobs_;
  Retention retention_;
  std::map<uint64_t, std::string> running_;
  std::set<Kept> kept_;
  uint64_t bytes_ = 0;
  uint64_t named_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_DAEMON_ARCHIVE_H_
