#ifndef WATCHDOG_POSTMORTEM_ARCHIVES_H_
#define WATCHDOG_POSTMORTEM_ARCHIVES_H_

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace rankwatch {

// A private folder for what archives hold, which is deleted with this.
class Unpacked {
 public:
  static constexpr int kMaxFiles = 300'000;
  static constexpr int64_t kMaxBytes = int64_t{16} << 30;

  // By its first few hundred bytes, after gzip.
  static bool IsArchive(std::string_view start);

  Unpacked() = default;
  Unpacked(const Unpacked&) = delete;
  Unpacked& operator=(const Unpacked&) = delete;
  ~Unpacked();

  // Returns a folder with the archive's name and its plain files. Nothing is written outside it.
  absl::StatusOr<std::filesystem::path> Add(const std::filesystem::path& path);

  // With the paths of unpacked files as the user knows them.
  std::string Shown(std::string_view text) const;

 private:
  std::string root_;
  int archives_ = 0;
};

}  // namespace rankwatch

#endif  // WATCHDOG_POSTMORTEM_ARCHIVES_H_
