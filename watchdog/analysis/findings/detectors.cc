#include "watchdog/analysis/findings/detectors.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "watchdog/wire/sites.h"

namespace rankwatch {
namespace {

using proto::Finding;

struct Entry {
  std::string_view name;
  std::array<std::string_view, 3> yields_to;  // Earlier detectors, which suppress this one.
  bool while_ending = false;                  // It goes on after the job has been told to end.
};

// In the order in which they run. A mismatch needs no entry in `yields_to`: it closes its ranks,
// and no detector looks at a rank that is closed.
constexpr Entry kDetectors[] = {
    {"group_mismatch"},
    {"call_mismatch"},
    {.name = "non_finite", .while_ending = true},
    {.name = "wrong_device", .while_ending = true},
    {.name = "not_awaited", .while_ending = true},
    {.name = "repaired", .while_ending = true},
    {.name = "rescues", .while_ending = true},
    {.name = "replica_drift", .while_ending = true},
    {.name = "same_data", .while_ending = true},
    {"straggler"},
    {"rank_exited"},
    {.name = "lost_contact", .yields_to = {"rank_exited"}},
    {.name = "long_waits", .yields_to = {"rank_exited"}},
    {.name = "no_progress", .yields_to = {"rank_exited", "long_waits", "lost_contact"}},
};

constexpr size_t kMaxFindings = 20;
constexpr int kMaxLocations = 64;

void ListCulprits(Finding& finding) {
  auto& locations = *finding.mutable_culprit_locations();
  std::ranges::stable_sort(locations, {}, &proto::RankLocation::rank);
  for (const proto::RankLocation& location : locations) {
    if (finding.culprits().empty() || *finding.culprits().rbegin() != location.rank()) {
      finding.add_culprits(location.rank());
    }
  }
  if (locations.size() > kMaxLocations) {
    locations.DeleteSubrange(kMaxLocations, locations.size() - kMaxLocations);
  }
}

// Puts errors first and causes before their effects, and leaves out what says nothing more.
void ChooseAndSort(std::vector<Finding>& findings, const Policy& policy) {
  std::set<Finding::Kind> errors;
  for (Finding& finding : findings) {
    if (policy.escalated.contains(finding.kind()) && finding.settled() && !finding.resolved()) {
      finding.set_severity(Finding::ERROR);
    }
    if (finding.severity() == Finding::ERROR) errors.insert(finding.kind());
    ListCulprits(finding);
  }
  std::erase_if(findings, [&](const Finding& finding) {
    return finding.kind() == Finding::STALL && finding.severity() == Finding::WARNING &&
           !finding.resolved() && errors.contains(Finding::STALL);
  });
  std::ranges::sort(findings, {}, [](const Finding& finding) {
    return std::pair(finding.severity(), finding.id());
  });
  // The latest errors may be of ranks that are still to be stopped.
  const size_t error_count = std::ranges::count(findings, Finding::ERROR, &Finding::severity);
  if (error_count > kMaxFindings) {
    const auto middle = findings.begin() + kMaxFindings / 2;
    findings.erase(middle, middle + static_cast<ptrdiff_t>(error_count - kMaxFindings));
  }
  findings.resize(std::min(findings.size(), kMaxFindings));
}

}  // namespace

std::map<std::string_view, DetectorFactory>& DetectorFactories() {
  static std::map<std::string_view, DetectorFactory> factories;
  return factories;
}

Detectors::Detectors(JobModel& job) : job_(job) {
  for (const Entry& entry : kDetectors) all_.push_back(DetectorFactories().at(entry.name)(job));
}

void Detectors::Notice(const proto::Event& event, const EventStamp& stamp) {
  for (const auto& detector : all_) detector->Notice(event, stamp);
}

void Detectors::NoticeClosed() {
  for (const auto& detector : all_) detector->NoticeClosed();
}

void Detectors::Tick(const WaitGraph& graph, absl::Time now) {
  std::vector<std::string_view> explaining;
  for (size_t i = 0; i < all_.size(); ++i) {
    const Entry& entry = kDetectors[i];
    if (job_.ending && !entry.while_ending) continue;
    if (const auto* to = absl::c_find_first_of(entry.yields_to, explaining);
        to != entry.yields_to.end()) {
      all_[i]->Yield(*to);
    } else if (all_[i]->Tick(graph, now)) {
      explaining.push_back(entry.name);
    }
  }
}

void Detectors::AddToReport(proto::Report& report) const {
  std::vector<Finding> findings;
  for (const auto& detector : all_) detector->AppendFindings(findings);
  // The job's handlers make their calls wherever the signal finds each rank, so those may differ.
  if (job_.ending && job_.ending->signal != 0) {
    std::erase_if(findings,
                  [&](const Finding& finding) { return finding.id() > job_.ending->ordinal; });
    report.add_unchecked(
        absl::StrCat("calls after signal ", job_.ending->signal, " told the job to end"));
  }
  ChooseAndSort(findings, job_.policy);
  for (Finding& finding : findings) *report.add_findings() = std::move(finding);
  for (const auto& detector : all_) detector->AddToReport(report);
  // An agent adds a site's line of code only after it has seen the site in a finding.
  for (Finding& finding : *report.mutable_findings()) {
    for (proto::Site* site : SitesOf(finding)) *site = job_.definitions.site(site->id());
  }
}

}  // namespace rankwatch
