#include "watchdog/report/wording/phrases.h"

#include "gtest/gtest.h"

namespace rankwatch {
namespace {

TEST(Phrases, FoldsRanksIntoRanges) {
  EXPECT_EQ(RanksPhrase({1}), "rank 1");
  EXPECT_EQ(RanksPhrase({0, 2, 3, 4, 5, 6, 7}), "ranks 0, 2-7");
}

TEST(Phrases, CapsScatteredRanks) {
  std::vector<int> even;
  for (int rank = 0; rank < 16384; rank += 2) even.push_back(rank);
  EXPECT_EQ(Ranges(even), "0, 2, 4, 6, 8, 10, 12, 14 and 8184 more");
}

TEST(Phrases, ListsAndCapsItems) {
  using Items = std::vector<std::string>;
  EXPECT_EQ(ListPhrase(Items{"a", "b", "c"}), "a, b and c");
  EXPECT_EQ(ListPhrase(Items(12, "k")), "k, k, k, k, k, k, k, k, k and 3 more");
  EXPECT_EQ(ListPhrase(Items{"a"}, /*unnamed=*/4), "a and 4 more");
  EXPECT_EQ(ListPhrase(Items(12, "k"), /*unnamed=*/200), "k, k, k, k, k, k, k, k, k and 203 more");
}

TEST(Phrases, CountsWithSeparators) {
  EXPECT_EQ(Count(1, "call"), "1 call");
  EXPECT_EQ(Count(1234567, "call"), "1,234,567 calls");
  EXPECT_EQ(Count(100, "call"), "100 calls");
}

}  // namespace
}  // namespace rankwatch
