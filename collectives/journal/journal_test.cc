#include <cstring>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "collectives/journal/reader.h"
#include "collectives/journal/writer.h"
#include "gtest/gtest.h"

namespace rankwatch::journal {
namespace {

constexpr size_t kRingBytes = 4096;

struct Memory {
  Header header;
  char ring[kRingBytes];
};

class JournalTest : public testing::Test {
 protected:
  Memory memory_{};
  Writer writer_{&memory_, kRingBytes};
  Reader reader_ = *Reader::Open(&memory_, sizeof memory_);
};

TEST_F(JournalTest, EntriesOfAnyLengthSurviveWrapping) {
  std::mt19937 random(1);
  for (uint64_t i = 0; i < 2000; ++i) {
    const std::string text(random() % 700, static_cast<char>('a' + i % 26));
    ASSERT_TRUE(writer_.Append(Type::kNote, i, text));
    const std::optional<Entry> entry = reader_.Next();
    ASSERT_TRUE(entry);
    EXPECT_EQ(entry->type, Type::kNote);
    EXPECT_EQ(std::memcmp(entry->payload.data(), &i, 8), 0);
    EXPECT_EQ(entry->payload.substr(8), text);
    EXPECT_FALSE(reader_.Next());
  }
}

TEST_F(JournalTest, FullRingDropsCallsButStillTakesJoins) {
  int written = 0;
  while (writer_.Append(Type::kCall, Call{})) ++written;
  EXPECT_EQ(reader_.header().dropped, 1);
  EXPECT_TRUE(writer_.Append(Type::kJoin, Join{}));

  int read = 0;
  while (reader_.Next()) ++read;
  EXPECT_EQ(read, written + 1);
  EXPECT_TRUE(writer_.Append(Type::kCall, Call{}));
}

TEST_F(JournalTest, KeepsEachThreadsOrder) {
  constexpr uint32_t kThreads = 3, kEach = 20000;
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (uint32_t t = 0; t < kThreads; ++t) {
    threads.emplace_back([this, t] {
      for (uint32_t i = 0; i < kEach; ++i) {
        while (!writer_.Append(Type::kMark, Mark{.step = i, .thread = t})) {
          std::this_thread::yield();
        }
      }
    });
  }
  std::vector<int64_t> next(kThreads);
  for (uint32_t read = 0; read < kThreads * kEach;) {
    const std::optional<Entry> entry = reader_.Next();
    ASSERT_FALSE(reader_.damaged());
    if (!entry) {
      std::this_thread::yield();
      continue;
    }
    Mark mark;
    std::memcpy(&mark, entry->payload.data(), sizeof mark);
    EXPECT_EQ(mark.step, next.at(mark.thread)++);
    ++read;
  }
}

TEST_F(JournalTest, EntryCutOffByDeathIsTheEnd) {
  writer_.Append(Type::kLeave, Leave{});
  memory_.header.head += EntryBytes(sizeof(Call));
  EXPECT_TRUE(reader_.Next());
  EXPECT_FALSE(reader_.Next());
  EXPECT_FALSE(reader_.damaged());
}

TEST_F(JournalTest, LengthPastTheHeadIsDamage) {
  writer_.Append(Type::kLeave, Leave{});
  memory_.ring[0] = 100;
  EXPECT_FALSE(reader_.Next());
  EXPECT_TRUE(reader_.damaged());
}

TEST_F(JournalTest, MarkOfAnEarlierMemberInTheSlotDoesNotCount) {
  reader_.SetVerified(kMaxMembers + 7, 40);
  EXPECT_EQ(writer_.Verified(kMaxMembers + 7), 40);
  EXPECT_EQ(writer_.Verified(2 * kMaxMembers + 7), 0);
}

TEST_F(JournalTest, RefusesOtherMemory) {
  EXPECT_FALSE(Reader::Open(&memory_, sizeof memory_ - 8));
  memory_.header.magic = 1;
  EXPECT_FALSE(Reader::Open(&memory_, sizeof memory_));
}

TEST_F(JournalTest, ScribbledRingNeverYieldsMoreThanItHolds) {
  std::mt19937 random(2);
  for (int round = 0; round < 500; ++round) {
    for (char& byte : memory_.ring) byte = random() % 4 == 0 ? static_cast<char>(random()) : 0;
    memory_.header.head = random();
    Reader reader = *Reader::Open(&memory_, sizeof memory_);
    size_t bytes = 0;
    while (const std::optional<Entry> entry = reader.Next()) bytes += entry->payload.size();
    EXPECT_LE(bytes, 2 * kRingBytes);
  }
}

}  // namespace
}  // namespace rankwatch::journal
