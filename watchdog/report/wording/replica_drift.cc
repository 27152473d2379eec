#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;
using Part = proto::ReplicaPart;

std::string SettingSentence(const proto::Drift& drift) {
  std::vector<std::string> values;
  for (const proto::SettingValue& each : drift.values()) {
    values.push_back(absl::StrFormat("%.9g on %s", each.value(), RanksPhrase(each.ranks())));
  }
  return absl::StrCat("At step ", drift.step(), ", the optimizer's ",
                      drift.name() == "lr" ? "learning rate" : drift.name(), " was ",
                      absl::StrJoin(values, ", "), ".");
}

std::string DriftEvidenceSentence(const proto::Drift& drift) {
  const std::string ranks = RanksPhrase(drift.ranks());
  switch (drift.evidence()) {
    case Part::LOADED:
      return absl::StrCat("Before the update of step ", drift.step(), ", ", ranks,
                          " loaded weights into the wrapped model.");
    case Part::BYPASSED:
      return absl::StrCat("From step ", drift.step(), ", the forward pass of ", ranks,
                          " went around DistributedDataParallel.");
    case Part::UNSYNCED:
      return absl::StrCat("From step ", drift.step(), ", ", ranks,
                          " updated after a pass under no_sync, and no average has followed.");
    case Part::UNAVERAGED:
      return absl::StrCat("From step ", drift.step(),
                          ", DistributedDataParallel sent no gradients in the backward pass of ",
                          ranks, ".");
    case Part::PREVIOUS_UPDATE:
      return absl::StrCat("Before step ", drift.step(), ", ", ranks,
                          " skipped an update that others made.");
    case Part::SETTINGS:
      return SettingSentence(drift);
    case Part::OPTIMIZER_STATE:
      return absl::StrCat("At step ", drift.step(),
                          ", the optimizer's state differed while the weights still agreed.");
    case Part::LATE_PARAMETER:
      return absl::StrCat(drift.name(), " was added or unfrozen after the model was wrapped.");
    case Part::COMM_HOOK:
      return "The job's own communication hook reduces the gradients, and no average has followed.";
    default:
      return drift.from_the_start()
                 ? "They already differed at the first update."
                 : "The hook saw no other settings, skipped update, load or unaveraged pass.";
  }
}

void DescribeDrift(Finding& finding) {
  const proto::Drift& drift = finding.drift();
  finding.set_summary(
      absl::StrCat("the weights of ", RanksPhrase(finding.culprits()), " differ from ",
                   finding.basis() == Finding::MAJORITY ? "the other replicas'" : "each other",
                   AtStep(finding)));
  if (!drift.parameters().empty()) {
    finding.add_explanation(absl::StrCat("Seen in ", ListPhrase(drift.parameters()), "."));
  }
  if (drift.has_agreed_step()) {
    finding.add_explanation(
        absl::StrCat("The ranks last agreed before the update of step ", drift.agreed_step(), "."));
  }
  finding.add_explanation(DriftEvidenceSentence(drift));
}

Evidence DriftShows(Part::Kind kind) {
  return [kind](const Finding& finding) { return finding.drift().evidence() == kind; };
}

bool OneRankAgainstTheRest(const Finding& finding) {
  return finding.basis() == Finding::MAJORITY && finding.culprit_locations_size() == 1;
}

Advice SuspectHardware(const Finding& finding) {
  const proto::RankLocation& at = finding.culprit_locations(0);
  return {{absl::StrCat("look for code that changes weights or gradients on rank ", at.rank(),
                        " alone. If there is none,\nsuspect its hardware: ",
                        at.has_gpu() ? absl::StrCat("GPU ", at.gpu()) : "the memory", " of ",
                        at.host(), ". Resume from a checkpoint of another rank."),
           false}};
}

Rules DriftRules() {
  return {
      {"weights_loaded",
       {DriftShows(Part::LOADED)},
       {"load the same weights on every rank, or load them before the model is wrapped in\n"
        "DistributedDataParallel, which then copies rank 0's to the others."}},
      {"wrapper_bypassed",
       {DriftShows(Part::BYPASSED)},
       {"call the wrapper itself, as in model(batch), and not its .module. Only then are the\n"
        "gradients averaged. To reach another method, call it from the module's forward."}},
      {"update_after_no_sync",
       {DriftShows(Part::UNSYNCED)},
       {"run the last forward and backward pass before each update outside no_sync()."}},
      {"gradients_not_averaged",
       {DriftShows(Part::UNAVERAGED)},
       {"the wrapper has probably lost hold of the parameters, as it does when they are moved to\n"
        "another device or type, or replaced. Do that before you wrap the model, or wrap it "
        "again."}},
      {"update_skipped",
       {DriftShows(Part::PREVIOUS_UPDATE)},
       {"skip an update on every rank or on none. Agree on it first:",
        Code("dist.all_reduce(skip, op=dist.ReduceOp.MAX)")}},
      {"settings_differ",
       {DriftShows(Part::SETTINGS)},
       {"compute the setting from what every rank shares, such as the step or an all-reduced\n"
        "value, and step the scheduler on every rank."}},
      {"optimizer_state_differs",
       {DriftShows(Part::OPTIMIZER_STATE)},
       {"load or reset the optimizer's state on every rank. No wrapper copies it between ranks."}},
      {"late_parameter",
       {DriftShows(Part::LATE_PARAMETER)},
       {"DistributedDataParallel averages only what was trainable when it wrapped the model. Wrap\n"
        "the model again after such a change."}},
      {"comm_hook_differs",
       {DriftShows(Part::COMM_HOOK)},
       {"unless the replicas are meant to part, the hook must give every rank the same "
        "gradients."}},
      {"unequal_start",
       {[](const Finding& finding) { return finding.drift().from_the_start(); }},
       {"build the model from one seed on every rank, or broadcast its weights, and set none of\n"
        "them afterwards on one rank. Only DistributedDataParallel copies them by default, as it\n"
        "wraps the model."}},
      {"suspect_hardware", {OneRankAgainstTheRest}, {}, Retry::kAsFound, SuspectHardware},
      {"drift_unexplained",
       {},
       {"look for code that changes weights or gradients by a rank's own data or random numbers,\n"
        "such as noise or clipping after the average."}},
  };
}

const WordingRegistration kDriftWording({
    .kinds = {Finding::REPLICA_DRIFT},
    .describe = DescribeDrift,
    .rules = DriftRules(),
});

}  // namespace
}  // namespace rankwatch
