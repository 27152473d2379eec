#include "watchdog/wire/rank_runs.h"

#include <random>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

TEST(RankRuns, ARunIsItsEnds) {
  proto::Report report;
  proto::Side& side = *report.add_findings()->add_sides();
  for (const int rank : {0, 1, 2, 3, 4, 5, 6, 8}) side.add_ranks(rank);
  PackRanks(report);
  EXPECT_THAT(side.ranks(), testing::ElementsAre(0, -6, 8));
}

TEST(RankRuns, AnyListComesBackAsItWas) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    proto::Report report;
    proto::Finding& finding = *report.add_findings();
    for (int rank = 0; random() % 20 != 0; rank = random() % 4 != 0 ? rank + 1 : random() % 9) {
      finding.add_culprits(rank);
    }
    const std::string before = report.SerializeAsString();
    if (trial % 2 == 0) PackRanks(report);
    UnpackRanks(report);
    ASSERT_EQ(report.SerializeAsString(), before);
  }
}

}  // namespace
}  // namespace rankwatch
