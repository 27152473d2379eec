#include "watchdog/postmortem/dump_report.h"

#include <algorithm>
#include <filesystem>
#include <functional>
#include <string>
#include <utility>

#include "absl/algorithm/container.h"
#include "absl/strings/str_cat.h"
#include "watchdog/base/printable.h"
#include "watchdog/postmortem/dead_job.h"
#include "watchdog/postmortem/flight/events.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using flight::Dump;
using proto::Finding;

// More ranks than this, and than there are dumps, were not copied rather than all dead.
constexpr size_t kMaxBlamedForAbsence = 4096;

bool Finds(const proto::Report& report, Finding::Kind kind) {
  return !report.findings().empty() && report.findings(0).kind() == kind;
}

proto::Report Conclude(DeadJob& job, const flight::Events& events, const flight::Roster& roster) {
  proto::Report report = job.After(events.Waits(/*heads_only=*/false));
  auto places = job.Locate().places();
  for (proto::Place& place : places) {
    place.clear_idle_seconds();
    place.clear_hosts();
  }
  // A dump may be missing only because it was not copied, so that is the last explanation tried.
  const bool few = roster.missing.size() <= std::max(kMaxBlamedForAbsence, roster.dumps.size());
  if (!roster.missing.empty() && few &&
      (report.findings().empty() || Finds(report, Finding::STUCK_COLLECTIVE))) {
    report = job.After(events.MissingRanks());
  }
  // A call that a rank has left pending and gone past may close a cycle that is none.
  if (Finds(report, Finding::DEADLOCK)) {
    proto::Report narrower = job.After(events.Waits(/*heads_only=*/true));
    if (Finds(narrower, Finding::STALL) || Finds(narrower, Finding::DEADLOCK)) report = narrower;
  }
  *report.mutable_places() = places;
  return report;
}

// Under Gloo a call that failed looks finished, so a dead rank shows only by its absence.
void NoteMissing(const flight::Roster& roster, proto::Report& report) {
  if (roster.missing.empty()) return;
  report.add_unchecked(absl::StrCat(RanksPhrase(roster.missing), ", with no dump"));
  if (report.findings().empty())
    *report.add_findings() = NewFinding(Finding::LOST_CONTACT, Finding::WARNING);
  for (Finding& finding : *report.mutable_findings()) {
    finding.set_settled(true);
    for (const int rank : roster.missing) {
      if (finding.kind() == Finding::LOST_CONTACT ||
          absl::c_binary_search(finding.culprits(), rank)) {
        finding.add_more_silent(rank);
      }
    }
  }
}

void NoteLimits(const flight::AlignedDumps& aligned, proto::Report& report) {
  const flight::Roster& roster = aligned.roster();
  const auto note = [&](bool holds, const auto&... text) {
    if (holds) report.add_unchecked(Printable(absl::StrCat(text...)));
  };
  const auto any = [&](auto test) { return absl::c_any_of(aligned.communicators(), test); };
  note(aligned.communicators().empty(),
       "everything, since the dumps have no entries (is TORCH_FR_BUFFER_SIZE zero?)");
  note(!roster.stale.empty(), "whether the dumps of ", RanksPhrase(roster.stale),
       " are of this job, since they end over an hour before most others begin");
  note(roster.left_out_gloo, "the Gloo dumps of ranks that have NCCL dumps too");
  note(aligned.unpaired() > 0,
       "finished calls that the dumps do not show how to pair: ", aligned.unpaired());
  note(any(std::mem_fn(&flight::Communicator::guessed)),
       "members of Gloo's groups that have made no call in them, since the dumps list none");
  note(any(std::mem_fn(&flight::Communicator::on_host)),
       "Gloo's sends and receives, which are not recorded");
}

void Draw(const flight::AlignedDumps& aligned, const flight::Events& events, Timeline& timeline) {
  int64_t end_ns = 0;
  for (const Dump& dump : aligned.roster().dumps) {
    if (!dump.entries.empty()) end_ns = std::max(end_ns, dump.entries.back().time_ns);
  }
  timeline.ExpectRanks(aligned.roster().dumps.size());
  for (const Dump& dump : aligned.roster().dumps) {
    for (size_t i = dump.entries.size() - std::min(dump.entries.size(), timeline.room());
         i < dump.entries.size(); ++i) {
      const flight::Entry& entry = dump.entries[i];
      const flight::Form& form = dump.forms[entry.form];
      const flight::Communicator& communicator = *aligned.PlaceOf(dump, form).communicator;
      proto::ShownCall call;
      call.set_sequence(entry.sequence);
      *call.mutable_signature() = events.SignatureOf(dump, entry);
      if (static_cast<size_t>(form.peer) < communicator.members.size()) {
        call.mutable_signature()->set_peer(communicator.members[form.peer]);
      }
      if (form.site != 0) *call.mutable_site() = dump.sites.at(form.site);
      const auto start = static_cast<double>(entry.time_ns);
      const std::string group = "group " + communicator.name;
      timeline.AddCall(dump.rank, group, start, entry.duration_ms * 1e6, call);
      if (entry.state != flight::Entry::kFinished) {
        timeline.Add(dump.rank, group + ", pending", start,
                     static_cast<double>(end_ns) + 1e6 - start, "pending: " + CallPhrase(call));
      }
    }
  }
}

// The folder that has all the dumps.
std::string FolderName(const flight::Roster& roster) {
  std::error_code ignored;
  std::filesystem::path folder = std::filesystem::absolute(roster.dumps.front().file, ignored)
                                     .lexically_normal()
                                     .parent_path();
  for (const Dump& dump : roster.dumps) {
    const std::string path = std::filesystem::absolute(dump.file, ignored).lexically_normal();
    while (folder.has_relative_path() && !path.starts_with((folder / "").string()))
      folder = folder.parent_path();
  }
  return Printable(folder.filename().string());
}

}  // namespace

absl::StatusOr<proto::Report> ReportOnDumps(DumpFiles files, Timeline* timeline,
                                            const Progress& progress) {
  absl::StatusOr<flight::Roster> roster = flight::Roster::Of(std::move(files.dumps));
  if (!roster.ok()) return roster.status();
  const flight::AlignedDumps aligned(*roster);
  const flight::Events events(aligned);

  size_t rounds = 0;
  for (const Dump& dump : roster->dumps) rounds = std::max(rounds, dump.entries.size());
  DeadJob job;
  events.Play([&](const proto::Batch& batch, size_t round) {
    progress("comparing calls", std::min(round, rounds), rounds);
    job.Take(batch);
  });

  proto::Report report = Conclude(job, events, *roster);
  report.set_from_dumps(true);
  report.set_job(FolderName(*roster));
  report.set_ranks_seen(static_cast<int>(roster->dumps.size()));
  NoteMissing(*roster, report);
  if (!files.problems.empty()) report.add_unchecked(Printable(ListPhrase(files.problems)));
  NoteLimits(aligned, report);
  Explain(report);
  if (timeline != nullptr) Draw(aligned, events, *timeline);
  return report;
}

}  // namespace rankwatch
