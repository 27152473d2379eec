#include <cstdlib>
#include <set>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tests/simulation/trial.h"

namespace rankwatch::simulation {
namespace {

// A sanitized build takes a hundred times as long over each job.
uint64_t Share(uint64_t jobs) { return std::getenv("FEWER_JOBS") != nullptr ? jobs / 8 : jobs; }

TEST(Simulation, CorrectJobsGetNoError) {
  uint64_t warned = 0;
  for (uint64_t seed = 0; seed < Share(1000); ++seed) {
    const Trial trial = RunTrial(seed, /*faulty=*/false, /*delivery=*/0);
    EXPECT_EQ(trial.complaint, "") << "seed " << seed;
    warned += !trial.report.findings().empty();
  }
  // Otherwise the jobs never came near to looking wrong.
  EXPECT_GT(warned, Share(100));
}

TEST(Simulation, EachFaultIsNamedWithItsCulprit) {
  std::set<std::string> planted;
  for (uint64_t seed = 0; seed < Share(1000); ++seed) {
    const Trial trial = RunTrial(seed, /*faulty=*/true, /*delivery=*/0);
    EXPECT_EQ(trial.complaint, "") << "seed " << seed << ", " << trial.fault->name;
    planted.insert(trial.fault->name);
  }
  EXPECT_EQ(planted.size(), 16);
}

TEST(Simulation, EachFaultThatNeverHangsIsNamedWithItsEvidence) {
  std::set<std::string> planted;
  for (uint64_t seed = 0; seed < Share(400); ++seed) {
    const Trial trial = RunSilentTrial(seed);
    EXPECT_EQ(trial.complaint, "") << "seed " << seed << ", " << trial.fault->name;
    planted.insert(trial.fault->name);
  }
  EXPECT_EQ(planted.size(), 8);
}

TEST(Simulation, RestartOfTheCoordinatorGivesACorrectJobNoError) {
  for (uint64_t seed = 0; seed < Share(1000); ++seed) {
    const size_t history_bytes = seed % 3 * 2000;
    EXPECT_EQ(RunTrial(seed, /*faulty=*/false, /*delivery=*/0, history_bytes).complaint, "")
        << "seed " << seed;
  }
}

// With no history, a tie cannot be broken, so more than the planted rank may be blamed.
TEST(Simulation, MismatchIsFoundAfterARestartFromASummary) {
  uint64_t mismatches = 0;
  for (uint64_t seed = 0; seed < Share(1000); ++seed) {
    const Trial trial = RunTrial(seed, /*faulty=*/true, /*delivery=*/0, /*history_bytes=*/0);
    // An agent that had ended before the restart has taken its calls with it.
    const bool all_seen = trial.report.ranks_seen() == trial.report.world_size();
    if (trial.fault->kind >= proto::Finding::GROUP_MISMATCH || !all_seen) continue;
    ++mismatches;
    const proto::Finding finding =
        trial.report.findings().empty() ? proto::Finding() : trial.report.findings(0);
    EXPECT_TRUE(finding.halted()) << "seed " << seed << ", " << trial.fault->name;
    EXPECT_EQ(std::ranges::count(finding.culprits(), trial.fault->culprits[0]), 1)
        << "seed " << seed;
  }
  EXPECT_GT(mismatches, Share(200));
}

// A killed rank heard of after its terminated peers, a rank that left before its peers were heard
// of, and gaps at either end of a step.
TEST(Simulation, RareDeliveriesGiveTheRightCulprit) {
  for (const uint64_t seed : {8712, 44536, 86285, 4602}) {
    EXPECT_EQ(RunTrial(seed, /*faulty=*/true, /*delivery=*/0).complaint, "") << "seed " << seed;
  }
}

TEST(Simulation, VerdictDoesNotDependOnTheOrderOfArrival) {
  for (uint64_t seed = 1000; seed < 1000 + Share(300); ++seed) {
    std::set<std::pair<int, std::vector<int>>> verdicts;
    for (uint64_t delivery = 0; delivery < 4; ++delivery) {
      const Trial trial = RunTrial(seed, /*faulty=*/true, delivery);
      ASSERT_FALSE(trial.report.findings().empty()) << "seed " << seed;
      const proto::Finding& finding = trial.report.findings(0);
      verdicts.insert({finding.kind(), {finding.culprits().begin(), finding.culprits().end()}});
    }
    EXPECT_EQ(verdicts.size(), 1) << "seed " << seed << testing::PrintToString(verdicts);
  }
}

}  // namespace
}  // namespace rankwatch::simulation
