// The part of Analysis that puts its detectors' findings together.

#include <algorithm>
#include <set>
#include <vector>

#include "absl/strings/str_cat.h"
#include "proto/sites.h"
#include "watchdog/analysis/analysis.h"

namespace rankwatch {
namespace {

using proto::Finding;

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
void Rank(std::vector<Finding>& findings, const Policy& policy) {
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

proto::Report Analysis::Report() const {
  proto::Report report;
  report.set_format(kReportFormat);
  report.set_world_size(job_.processes.world_size());
  report.set_ranks_seen(job_.processes.ranks_seen());
  report.set_operations_checked(tally_.checked);
  if (last_update_) *report.mutable_last_update() = *last_update_;

  stragglers_.AppendTimes(report);

  std::vector<Finding> findings;
  const auto add_claims = [&](const GroupClaims& claims) {
    if (claims.proof()) findings.push_back(claims.Describe(job_.processes, job_.definitions));
  };
  uint64_t incomplete = tally_.unchecked;
  for (const auto& [id, claims] : groups_) add_claims(claims);
  for (const auto& [id, tracked] : communicators_) {
    add_claims(tracked.claims);
    if (!tracked.communicator) continue;
    tracked.communicator->AppendFindings(findings);
    incomplete += tracked.communicator->pending();
  }
  // A mismatch explains its family's exits.
  std::set<uint64_t> halted;
  for (const Finding& finding : findings) {
    if (finding.halted()) halted.insert(job_.kinship.FamilyOf(finding.witness()));
  }
  std::vector<Finding> exits;
  exits_.AppendFindings(exits);
  for (Finding& exit : exits) {
    const auto explains = [&](uint64_t family) {
      return job_.kinship.Together(family, exit.witness());
    };
    if (std::ranges::none_of(halted, explains)) findings.push_back(std::move(exit));
  }
  hangs_.AppendFindings(findings);
  stragglers_.AppendFindings(findings);
  bad_inputs_.AppendFindings(findings);

  // Handlers for the signal make their calls wherever it finds each rank.
  if (ending_signal_ != 0) {
    std::erase_if(findings, [&](const Finding& finding) { return finding.id() > *ending_; });
    report.add_unchecked(
        absl::StrCat("calls after signal ", ending_signal_, " told the job to end"));
  }
  Rank(findings, job_.policy);
  for (Finding& finding : findings) {
    if (finding.halted() && halted.erase(job_.kinship.FamilyOf(finding.witness())) > 0) {
      exits_.ShowAsConsequences(finding);
    }
    // The agent looks a site up only once it has seen it in a finding.
    for (proto::Site* site : SitesOf(finding)) *site = job_.definitions.site(site->id());
    *report.add_findings() = std::move(finding);
  }

  const auto unchecked = [&](uint64_t count, std::string_view what) {
    if (count > 0) report.add_unchecked(absl::StrCat(what, ": ", count));
  };
  if (!job_.policy.post_mortem) {
    unchecked(report.world_size() - std::min(report.world_size(), report.ranks_seen()),
              "ranks that were never seen");
  }
  unchecked(incomplete, "calls that were not seen on every rank");
  unchecked(tally_.after_capture, "calls after a CUDA graph was captured on their communicator");
  unchecked(tally_.from_any_source, "receives by a rank that receives from any source");
  unchecked(dropped_, "records lost to a full journal");
  unchecked(gate_timeouts_, "times that a rank stopped waiting for the check");
  for (const std::string& text : not_watched_) report.add_unchecked(text);
  return report;
}

}  // namespace rankwatch
