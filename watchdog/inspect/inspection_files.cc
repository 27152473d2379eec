#include "watchdog/inspect/inspection_files.h"

#include <algorithm>
#include <functional>
#include <set>
#include <string>

#include "absl/algorithm/container.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "watchdog/base/files.h"
#include "watchdog/base/own_file.h"
#include "watchdog/wire/limits.h"

namespace rankwatch::inspect {
namespace {

constexpr std::string_view kTelltale = "\"inspection_format\":";
constexpr size_t kMaxFileBytes = size_t{64} << 20;

// Ranks that were seen further apart than this may have moved in between.
constexpr int64_t kMaxSecondsApart = 600;

absl::StatusOr<proto::Inspection> ReadInspection(const std::filesystem::path& path) {
  const absl::StatusOr<std::string> json = ReadFile(path, kMaxFileBytes);
  if (!json.ok()) return json.status();
  proto::Inspection inspection;
  const auto fits = [&](const proto::SeenRank& each) {
    return each.rank() >= 0 && each.rank() < inspection.world_size();
  };
  if (!FromJson(*json, inspection).ok() || inspection.world_size() > kMaxRanks ||
      !absl::c_all_of(inspection.ranks(), fits)) {
    return absl::DataLossError(path.string() + " is damaged");
  }
  if (inspection.inspection_format() != kInspectionFormat) {
    return absl::FailedPreconditionError(path.string() + " needs a newer rankwatch");
  }
  return inspection;
}

}  // namespace

bool IsInspection(std::string_view start) {
  return start.starts_with('{') && absl::StrContains(start.substr(0, 40), kTelltale);
}

absl::StatusOr<std::filesystem::path> WriteInspection(const proto::Inspection& inspection,
                                                      const std::filesystem::path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) return absl::ErrnoToStatus(error.value(), "cannot create " + folder.string());
  const proto::SeenRank& first = inspection.ranks(0);
  const std::string name =
      absl::StrCat("inspection-", SafeName(first.host()), "-", first.rank(), ".json");
  absl::StatusOr<std::filesystem::path> path = OwnFile{name, {kTelltale}}.PathIn(folder);
  if (!path.ok()) return path;
  if (absl::Status status = ReplaceFile(*path, ToJson(inspection)); !status.ok()) return status;
  return path;
}

absl::StatusOr<proto::Inspection> ReadInspections(const std::vector<std::filesystem::path>& paths) {
  std::vector<std::pair<proto::Inspection, std::string>> parts;
  for (const std::filesystem::path& path : paths) {
    absl::StatusOr<proto::Inspection> part = ReadInspection(path);
    if (!part.ok()) return part;
    parts.emplace_back(*std::move(part), path);
  }
  std::ranges::stable_sort(parts, std::greater(),
                           [](const auto& part) { return part.first.unix_seconds(); });
  proto::Inspection all = parts.front().first;
  all.clear_ranks();
  std::set<int> ranks;
  for (const auto& [part, path] : parts) {
    const bool apart =
        static_cast<double>(all.unix_seconds()) - static_cast<double>(part.unix_seconds()) >
        kMaxSecondsApart;
    if (part.job() != all.job() || part.world_size() != all.world_size() || apart) {
      return absl::InvalidArgumentError(absl::StrCat(
          parts.front().second, " and ", path, " are of two jobs, or were taken over ",
          kMaxSecondsApart / 60, " minutes apart. Name the files of one inspection only"));
    }
    for (const proto::SeenRank& rank : part.ranks()) {
      if (ranks.insert(rank.rank()).second) *all.add_ranks() = rank;
    }
    if (!part.privileged_command().empty()) all.set_privileged_command(part.privileged_command());
  }
  std::ranges::sort(*all.mutable_ranks(), {}, &proto::SeenRank::rank);
  return all;
}

}  // namespace rankwatch::inspect
