// simulate healthy|faulty|silent COUNT [FIRST_SEED]: runs that many jobs, and prints how they were
// judged. With a count of one, it prints the report too.

#include <cstdint>
#include <map>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "tests/simulation/trial.h"
#include "watchdog/report/layout/text.h"
#include "watchdog/report/wording/wording.h"

int main(int argc, char** argv) {
  uint64_t count = 0, first = 0;
  const std::string_view which = argc > 2 ? argv[1] : "";
  if ((which != "healthy" && which != "faulty" && which != "silent") ||
      !absl::SimpleAtoi(argv[2], &count) || (argc > 3 && !absl::SimpleAtoi(argv[3], &first))) {
    absl::FPrintF(stderr, "usage: simulate healthy|faulty|silent COUNT [FIRST_SEED]\n");
    return 2;
  }

  struct Tally {
    int jobs = 0, untold = 0, wrong = 0;
  };
  std::map<std::string, Tally> tallies;
  Tally all;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    const auto trial = which == "silent" ? rankwatch::simulation::RunSilentTrial(seed)
                                         : rankwatch::simulation::RunTrial(seed, which == "faulty",
                                                                           /*delivery=*/0);
    const bool warned = !trial.report.findings().empty();
    const std::string name = trial.fault ? trial.fault->name
                             : warned    ? "with a warning"
                                         : "with none";
    Tally& kind = tallies[name];
    for (Tally* tally : {&kind, &all}) {
      ++tally->jobs;
      tally->untold += trial.fault && !trial.fault->can_be_told;
      tally->wrong += !trial.complaint.empty();
    }
    if (!trial.complaint.empty() && kind.wrong <= 3) {
      absl::PrintF("seed %d, %s: %s\n", seed, name, trial.complaint);
    }
    if (count > 1) continue;
    rankwatch::proto::Report report = trial.report;
    rankwatch::Explain(report);
    absl::PrintF("%s", RenderText(report, rankwatch::Colour::kOff));
  }
  absl::PrintF("%-30s%8s%20s%8s\n", which, "jobs", "rule cannot tell", "wrong");
  const auto print = [](const std::string& name, const Tally& tally) {
    absl::PrintF("%-30s%8d%20d%8d\n", name, tally.jobs, tally.untold, tally.wrong);
  };
  for (const auto& [name, tally] : tallies) print(name, tally);
  print("all", all);
  return all.wrong > 0;
}
