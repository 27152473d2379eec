#include "watchdog/report/layout/call_diff.h"

#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace rankwatch {
namespace {

using testing::ElementsAre;

// Each side is a word, with a letter for the key of each call from the first that differs.
std::vector<std::string> Diff(const std::vector<std::string>& sides) {
  proto::Finding finding;
  for (const std::string& keys : sides) {
    proto::Side& side = *finding.add_sides();
    for (const char key : keys) {
      proto::ShownCall& call = side.calls().empty() ? *side.add_calls() : *side.add_later_calls();
      call.mutable_signature()->set_operation(proto::ALL_REDUCE);
      call.set_key({key});
    }
  }
  std::vector<std::string> columns(sides.size());
  for (const DiffRow& row : DiffCalls(finding, finding.sides_size())) {
    for (size_t i = 0; i < sides.size(); ++i)
      columns[i] += row.calls[i] ? row.calls[i]->key() : "-";
  }
  return columns;
}

TEST(CallDiff, LeavesRoomForSkippedCalls) {
  EXPECT_THAT(Diff({"bmlca", "lca"}), ElementsAre("bmlca", "--lca"));
}

TEST(CallDiff, PutsAReplacedCallBesideTheOther) {
  EXPECT_THAT(Diff({"abc", "xbc", "ab"}), ElementsAre("abc", "xbc", "ab-"));
}

TEST(CallDiff, ShowsEveryCallOnceAndInOrder) {
  std::mt19937 random(1);
  for (int round = 0; round < 500; ++round) {
    std::vector<std::string> sides(2 + random() % 3);
    for (std::string& keys : sides) {
      keys.resize(1 + random() % 9);
      for (char& key : keys) key = static_cast<char>('a' + random() % 4);
    }
    std::vector<std::string> columns = Diff(sides);
    for (std::string& column : columns) std::erase(column, '-');
    ASSERT_EQ(columns, sides);
  }
}

}  // namespace
}  // namespace rankwatch
