#include "watchdog/agent/known_findings.h"

#include <algorithm>

#include "watchdog/base/host.h"
#include "watchdog/wire/rank_runs.h"

namespace rankwatch {
namespace {

using proto::Finding;

constexpr uint64_t kCutOffId = UINT64_MAX;

bool Alike(const Finding& a, const Finding& b) {
  return a.kind() == b.kind() && std::ranges::equal(a.culprits(), b.culprits());
}

// A new coordinator finds a hang again while it lasts, but never gets the event that proved a
// mismatch.
bool FoundAgain(const Finding& finding) {
  return !finding.resolved() && finding.proof_process() == 0;
}

}  // namespace

void KnownFindings::Take(proto::Verdict& verdict, uint64_t now_ns) {
  if (verdict.has_report()) {
    report_ = std::move(*verdict.mutable_report());
    UnpackRanks(report_);
    for (const auto& [id, family] : verdict.families()) families_[id] = family;
    // The coordinator cannot know how long its verdict takes to arrive.
    for (Finding& finding : *report_.mutable_findings()) {
      if (finding.proof_time_ns() == 0 || !owns_(finding.proof_process())) continue;
      const double ms = (now_ns - finding.proof_time_ns()) / 1e6;
      finding.set_detection_ms(detection_ms_.emplace(finding.proof_time_ns(), ms).first->second);
    }
    AddOwn();
  }
  report_.set_ranks_seen(verdict.ranks_seen());
  report_.set_world_size(verdict.world_size());
  report_.set_operations_checked(verdict.operations_checked());
  report_.set_job_time_ns(verdict.job_time_ns());
}

const proto::Family* KnownFindings::FamilyOf(const Finding& finding) const {
  const auto family = families_.find(finding.id());
  return family == families_.end() ? nullptr : &family->second;
}

void KnownFindings::NoticeRestart() {
  earlier_.clear();
  for (const Finding& finding : report_.findings()) {
    if (finding.settled() && !FoundAgain(finding) && finding.id() != kCutOffId) {
      earlier_.push_back(finding);
    }
  }
  report_.clear_findings();
  AddOwn();
}

void KnownFindings::SetCutOff(bool cut_off) {
  if (cut_off == (cut_off_ && !cut_off_->resolved())) return;
  if (!cut_off_) {
    cut_off_.emplace().set_id(kCutOffId);
    cut_off_->set_kind(Finding::LOST_CONTACT);
    cut_off_->set_severity(Finding::WARNING);
    cut_off_->set_subject(HostName());
    cut_off_->set_settled(true);
    cut_off_->set_retry_can_help(true);
  }
  cut_off_->set_resolved(!cut_off);
  cut_off_->set_occurrences(cut_off_->occurrences() + cut_off);
  AddOwn();
}

void KnownFindings::AddOwn() {
  auto& findings = *report_.mutable_findings();
  const auto own = std::ranges::find(findings, kCutOffId, &Finding::id);
  if (own != findings.end()) findings.erase(own);
  for (const Finding& earlier : earlier_) {
    const auto alike = [&](const Finding& finding) { return Alike(finding, earlier); };
    if (std::ranges::none_of(findings, alike)) *findings.Add() = earlier;
  }
  if (cut_off_) *findings.Add() = *cut_off_;
  std::ranges::stable_sort(findings, {}, &Finding::severity);
  news_ = !findings.empty();
}

}  // namespace rankwatch
