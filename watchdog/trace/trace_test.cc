#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <random>
#include <string>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "watchdog/trace/format.h"
#include "watchdog/trace/reader.h"
#include "watchdog/trace/writer.h"

namespace rankwatch::trace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

constexpr size_t kFileHeaderBytes = 12;
constexpr size_t kFrameBytes = sizeof(FrameHeader) + 4;

class TraceTest : public testing::Test {
 protected:
  TraceTest() {
    std::filesystem::remove_all(folder_);
    std::filesystem::create_directory(folder_);
  }

  // Writes batches 1 to `count`, and loads the first segment.
  absl::Status Write(int count, size_t segment_bytes = Writer::kDefaultSegmentBytes,
                     bool pinned = false) {
    auto writer = *Writer::Create(folder_ / "test.rwtrace", segment_bytes);
    writer->SetPinned(pinned);
    for (int number = 1; number <= count; ++number) {
      proto::AgentMessage message;
      message.mutable_batch()->set_number(number);
      writer->Append(message);
    }
    const absl::Status status = writer->Close();
    Load("test.rwtrace");
    return status;
  }

  void Load(const std::string& name) {
    std::ifstream file(folder_ / name, std::ios::binary);
    bytes_.assign(std::istreambuf_iterator<char>(file), {});
  }

  // A source may give fewer bytes than it is asked for.
  absl::StatusOr<Reader> Open() {
    return Reader::Open([rest = std::string_view(bytes_)](char* buffer, size_t) mutable {
      const size_t copied = rest.copy(buffer, 7);
      rest.remove_prefix(copied);
      return copied;
    });
  }

  std::vector<uint64_t> Read() {
    Reader reader = *Open();
    std::vector<uint64_t> numbers;
    while (const auto message = reader.Next()) numbers.push_back(message->batch().number());
    damaged_bytes_ = reader.damaged_bytes();
    return numbers;
  }

  const std::filesystem::path folder_ = testing::TempDir() + "/trace";
  std::string bytes_;
  size_t damaged_bytes_ = 0;
};

TEST_F(TraceTest, ReadsWhatWasWritten) {
  ASSERT_TRUE(Write(3).ok());
  EXPECT_THAT(Read(), ElementsAre(1, 2, 3));
  EXPECT_EQ(damaged_bytes_, 0);
}

TEST_F(TraceTest, CutOffFrameIsTheEnd) {
  ASSERT_TRUE(Write(3).ok());
  bytes_.pop_back();
  EXPECT_THAT(Read(), ElementsAre(1, 2));
  EXPECT_EQ(damaged_bytes_, 0);
}

TEST_F(TraceTest, BadChecksumLosesOneFrame) {
  ASSERT_TRUE(Write(3).ok());
  bytes_[kFileHeaderBytes + 2 * kFrameBytes - 1] ^= 4;
  EXPECT_THAT(Read(), ElementsAre(1, 3));
  EXPECT_EQ(damaged_bytes_, kFrameBytes);
}

TEST_F(TraceTest, LengthPastTheEndLosesOneFrame) {
  ASSERT_TRUE(Write(3).ok());
  bytes_[kFileHeaderBytes + 5] = 1;
  EXPECT_THAT(Read(), ElementsAre(2, 3));
  EXPECT_EQ(damaged_bytes_, kFrameBytes);
}

TEST_F(TraceTest, KeepsTheLatestTwoSegmentsEachWithASummary) {
  ASSERT_TRUE(Write(11, 3 * kFrameBytes).ok());
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_), {}), 2);
  Load("test.3.rwtrace");
  EXPECT_THAT(Read(), ElementsAre(6, 7, 8, 9));
  Load("test.4.rwtrace");
  EXPECT_THAT(Read(), ElementsAre(9, 10, 11));
}

TEST_F(TraceTest, PinnedTraceKeepsItsStartAndStopsAtItsSizeLimit) {
  EXPECT_THAT(Write(9, 2 * kFrameBytes, /*pinned=*/true).message(), HasSubstr("size limit"));
  EXPECT_THAT(Read(), ElementsAre(1, 2, 3, 4));
}

TEST_F(TraceTest, RefusesOtherFilesAndLaterVersions) {
  ASSERT_TRUE(Write(1).ok());
  bytes_[kMagic.size()] = kVersion + 1;
  EXPECT_THAT(Open().status().message(), HasSubstr("newer rankwatch"));
  bytes_ = "hello";
  EXPECT_THAT(Open().status().message(), HasSubstr("not a rankwatch trace"));
}

TEST_F(TraceTest, EachDamagedByteCostsAtMostOneFrameAndInventsNone) {
  ASSERT_TRUE(Write(50).ok());
  const std::string intact = bytes_;
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    bytes_ = intact;
    const size_t hits = 1 + random() % 5;
    for (size_t i = 0; i < hits; ++i) {
      bytes_[kFileHeaderBytes + random() % (50 * kFrameBytes)] = static_cast<char>(random());
    }
    const std::vector<uint64_t> numbers = Read();
    ASSERT_GE(numbers.size(), 50 - hits);
    ASSERT_EQ(std::ranges::adjacent_find(numbers, std::greater_equal()), numbers.end());
    ASSERT_LE(numbers.back(), 50);
  }
}

}  // namespace
}  // namespace rankwatch::trace
