#include "absl/strings/str_cat.h"
#include "watchdog/report/wording/phrases.h"
#include "watchdog/report/wording/wording.h"

namespace rankwatch {
namespace {

using proto::Finding;

void DescribeSameData(Finding& finding) {
  const proto::SameData& facts = finding.same_data();
  finding.set_summary(
      absl::StrCat(RanksPhrase(finding.culprits()), " get the same ", ListPhrase(facts.inputs()),
                   finding.has_step() ? absl::StrCat(" from step ", finding.step(), " on") : ""));
  finding.add_explanation(
      absl::StrCat(facts.inputs_size() == 1 ? "This input of the model changes"
                                            : "These inputs of the model change",
                   " from step to step, but not from one data-parallel rank to another."));
  if (facts.differed_before()) finding.add_explanation("Before that, each rank had its own.");
  if (!facts.other_inputs().empty()) {
    finding.add_explanation(
        absl::StrCat("Each rank has its own ", ListPhrase(facts.other_inputs()), "."));
  }
}

Rules SameDataRules() {
  return {
      {"generator_restored",
       {[](const Finding& finding) { return finding.same_data().differed_before(); }},
       {"a random generator was probably seeded again at that step, or restored from one rank's\n"
        "checkpoint. Save and restore each rank's own state, or add the rank to the seed."}},
      {"no_distributed_sampler",
       {[](const Finding& finding) {
         return finding.same_data().unsharded_loader() &&
                finding.same_data().other_inputs().empty();
       }},
       {"the DataLoader draws from the whole data set on every rank. In place of shuffle, give it:",
        Code("sampler=DistributedSampler(dataset)"),
        "Call sampler.set_epoch(epoch) at the start of each epoch."}},
      {"same_seed",
       {},
       {"the likely cause is one seed on every rank, or a generator restored from one rank's\n"
        "checkpoint. Once the model is built, give each generator that draws the data a seed of\n"
        "its own, in torch, random and NumPy:",
        Code("torch.manual_seed(seed + dist.get_rank())"),
        "If the data is not drawn at random, give each rank its own share of it."}},
  };
}

const WordingRegistration kSameDataWording({
    .kinds = {Finding::SAME_DATA},
    .describe = DescribeSameData,
    .rules = SameDataRules(),
});

}  // namespace
}  // namespace rankwatch
