#include <optional>
#include <random>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "watchdog/analysis/fake_job.h"

namespace rankwatch {
namespace {

using proto::Condition;
using ::testing::ElementsAre;

// A line of one function, under a condition at the line before it if `input` is given.
proto::Site Line(int line, std::optional<Condition::Input> input = std::nullopt) {
  proto::Site site;
  site.set_id(line);
  site.set_line(line);
  proto::Frame& frame = *site.mutable_path()->add_frames();
  frame.set_line(line);
  if (input) {
    frame.add_conditions()->set_input(*input);
    frame.mutable_conditions(0)->set_line(line - 1);
  }
  return site;
}

TEST(Parting, FindsTheCallThatWasAddedWhereverItIs) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    SCOPED_TRACE(trial);
    const int calls = 2 + static_cast<int>(random() % 30), adder = static_cast<int>(random() % 3);
    const int place = static_cast<int>(random() % (calls - 1));
    std::vector<int> lines(calls);
    for (int& line : lines) line = 10 + static_cast<int>(random() % 4);
    FakeJob job(3);
    for (int rank = 0; rank < 3; ++rank) {
      for (int i = 0; i < calls; ++i) {
        if (rank == adder && i == place) job.Rank(rank).From(Line(5)).AllReduce();
        job.Rank(rank).From(Line(lines[i])).AllReduce();
      }
      job.Rank(rank).From(Line(20)).AllReduce(2);
    }
    const proto::Finding finding = job.Findings().at(0);
    EXPECT_THAT(finding.culprits(), ElementsAre(adder));
    EXPECT_THAT(finding.slip().ranks(), ElementsAre(adder));
    EXPECT_EQ(finding.slip().proven_at(), calls + 1);
    EXPECT_EQ(finding.sides(1).calls().rbegin()->sequence(), place + 1);
    EXPECT_EQ(finding.sides(1).calls().rbegin()->site().line(), 5);
  }
}

TEST(Parting, OneCallFromTwoLinesIsNoSlip) {
  FakeJob job(2);
  job.Rank(0).From(Line(5)).AllReduce().From(Line(9)).AllReduce(2);
  job.Rank(1).From(Line(7)).AllReduce().From(Line(9)).AllReduce(3);
  EXPECT_EQ(job.Findings().at(0).kind(), proto::Finding::SIZE_MISMATCH);
  EXPECT_FALSE(job.Findings().at(0).has_slip());
}

TEST(Parting, OnlyATestOfTheRankAloneOutranksTheEarlierOrder) {
  for (const auto input : {Condition::RANK, Condition::RANK_IN_PART}) {
    FakeJob job(2);
    job.All().From(Line(3)).AllReduce().Step().AllReduce().Step();
    job.Rank(0).From(Line(5, input)).AllReduce();
    job.Rank(1).From(Line(9)).AllReduce(2);
    EXPECT_THAT(job.Findings().at(0).culprits(), ElementsAre(input == Condition::RANK ? 0 : 1));
  }
}

TEST(Parting, QuotesNoConditionOfTheSideThatIsFurtherOn) {
  FakeJob job(2);
  job.All().From(Line(3)).AllReduce();
  job.Rank(0).From(Line(5, Condition::UNKNOWN_INPUT)).AllReduce(2);
  job.Rank(1).From(Line(9, Condition::CLOCK)).AllReduce(3);
  const proto::Finding finding = job.Findings().at(0);
  ASSERT_EQ(finding.branches_size(), 1);
  EXPECT_EQ(finding.branches(0).condition().line(), 4);
}

}  // namespace
}  // namespace rankwatch
